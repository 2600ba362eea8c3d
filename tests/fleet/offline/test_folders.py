"""What `moorage fleet plan --out` removes. A GitOps tool deletes whatever leaves a folder."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.cli.command import answer, listed
from tests.support.builders import claim, deployment, document, node, service, with_metadata, with_spec
from tests.support.fleet_output import (
    autoscaler,
    binding,
    disruption_budget,
    files_under,
    network_policy,
    objects_in,
    placement,
    plan_into,
    role,
    secret,
    written,
)

RELEASED = Path(__file__).with_name("released")
IN_EU = {"weights": {"eu": 1}}
SETTINGS = document("v1", "ConfigMap", "settings", "default")
MOUNT = [{"name": "settings", "configMap": {"name": "settings"}}]
WEB = deployment("web", 6, "1", volumes=MOUNT, serviceAccountName="robot", imagePullSecrets=[{"name": "pull"}])
ROBOT = document("v1", "ServiceAccount", "robot", "default")
SHOP = [WEB, SETTINGS, ROBOT, secret("pull"), service("web", {"app": "web"})]
BLOG = deployment("blog", 3, "1", volumes=MOUNT)


@pytest.fixture
def out(tmp_path):
    """The shop is in eu and us."""
    written(tmp_path, [*SHOP, placement(WEB)], "--secrets")
    return tmp_path / "out"


HARMLESS = {
    "an empty input": ([], ()),
    "leaving out --secrets": ([*SHOP, placement(WEB)], ()),
    "leaving out --secrets with --prune": ([*SHOP, placement(WEB)], ("--prune",)),
    "leaving out what the workload needs": ([WEB, placement(WEB)], ("--secrets",)),
    "a rehearsal": ([*SHOP, placement(WEB)], ("--secrets", "--prune", "--lose", "us")),
    "a workload that fits nowhere": ([with_spec(WEB, replicas=900), placement(WEB)], ("--secrets",)),
    "a workload that fits nowhere, with --prune": (
        [with_spec(WEB, replicas=900), placement(WEB)],
        ("--secrets", "--prune"),
    ),
    "a policy that allows no cluster": ([*SHOP, placement(WEB, SETTINGS, clusters={"names": ["mars"]})], ()),
}


@pytest.mark.parametrize(("objects", "flags"), HARMLESS.values(), ids=HARMLESS)
def test_no_file_is_touched_by(tmp_path, out, objects, flags):
    before = files_under(out)
    done = plan_into(tmp_path, objects, *flags)
    assert done.returncode == 0, done.stderr
    assert files_under(out) == before


def test_a_rehearsal_makes_no_folder_and_says_so(tmp_path):
    assert "nothing is written" in plan_into(tmp_path, [WEB, placement(WEB)], "--lose", "us").stderr
    assert not (tmp_path / "out").exists()


def test_a_member_that_is_left_out_keeps_its_folder_even_with_prune(tmp_path, out):
    before = files_under(out / "us")
    done = plan_into(tmp_path, [*SHOP, placement(WEB)], "--prune", regions={"eu": "eu-west"})
    assert "us is left as it was" in done.stderr
    assert files_under(out / "us") == before


def test_a_second_application_removes_nothing_of_the_first(tmp_path, out):
    before = files_under(out)
    assert "Deployment/blog" in written(tmp_path, [BLOG, SETTINGS, placement(BLOG, **IN_EU)], "--secrets")["eu"]
    assert before.items() < files_under(out).items()


def test_a_workload_that_leaves_a_member_takes_its_files_and_each_removal_is_printed(tmp_path):
    shop = [*SHOP, autoscaler(3, 9), disruption_budget(minAvailable=3), network_policy("deny", {})]
    shop += [role("reader"), binding("reader")]
    written(tmp_path, [*shop, placement(WEB, mesh="Submariner")], "--secrets")
    files = sorted((tmp_path / "out" / "us").iterdir())

    done = plan_into(tmp_path, [*shop, placement(WEB, mesh="Submariner", **IN_EU)], "--secrets")

    assert len(files) == 11
    assert done.stderr.splitlines() == [f"removed {each}" for each in files]
    assert not any(each.exists() for each in files)


INGRESS = document(
    "networking.k8s.io/v1", "Ingress", "door", "default", spec={"defaultBackend": {"service": {"name": "web"}}}
)
NEIGHBOURS = {
    "another workload's ConfigMap": ([BLOG, SETTINGS], {"Deployment/blog", "ConfigMap/settings"}),
    "the Service of another workload too": (
        [with_metadata(deployment("web", 1), name="canary")],
        {"Deployment/canary", "Service/web"},
    ),
    "what any other kind names": ([INGRESS], {"Ingress/door", "Service/web"}),
    "what came from another input": ([network_policy("deny", {})], {"NetworkPolicy/deny"}),
}


@pytest.mark.parametrize(("others", "staying"), NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_a_workload_that_leaves_a_member_does_not_take(tmp_path, out, others, staying):
    written(tmp_path, [*others, placement(others[0], strategy="Replicate")])
    assert set(written(tmp_path, [*SHOP, placement(WEB, **IN_EU)], "--secrets")["us"]) == staying


def test_what_the_users_own_files_need_stays(tmp_path, out):
    (out / "us" / "mine.yaml").write_text(yaml.safe_dump(BLOG))
    (out / "us" / "kustomization.yml").write_text("resources: [")
    after = written(tmp_path, [*SHOP, placement(WEB, **IN_EU)], "--secrets", "--prune")
    assert set(after["us"]) == {"Deployment/blog", "ConfigMap/settings"}


@pytest.mark.parametrize("flags", [(), ("--prune",)])
def test_a_claim_and_its_namespace_outlast_a_move(tmp_path, flags):
    web = deployment("web", 2, namespace="shop", claims=["data"])
    data = claim("data", namespace="shop", storage_class=None, mode="ReadWriteMany")
    written(tmp_path, [data, placement(data, strategy="Replicate")])
    written(tmp_path, [deployment("web", 2, namespace="shop"), placement(web)])

    after = written(tmp_path, [with_spec(web, replicas=0), data, placement(web)], *flags)

    assert set(after["us"]) == {"Namespace/shop", "PersistentVolumeClaim/data"}


def test_a_second_application_keeps_the_firsts_namespace_and_a_namesake_of_another_group(tmp_path):
    shop = document("v1", "Namespace", "shop", labels={"pod-security.kubernetes.io/enforce": "restricted"})
    first, second = (document(f"{group}/v1", "Cluster", "db", "shop") for group in ("z.example", "a.example"))
    written(tmp_path, [shop, first, placement(first, strategy="Replicate")])
    before = files_under(tmp_path / "out")

    written(tmp_path, [second, placement(second, strategy="Replicate")])

    assert before.items() < files_under(tmp_path / "out").items()
    assert len(list((tmp_path / "out" / "eu").iterdir())) == 3


def test_prune_removes_all_that_is_not_in_the_input(tmp_path, out):
    (out / "us" / "notes.txt").write_text("mine")
    done = plan_into(tmp_path, [BLOG, placement(BLOG, **IN_EU)], "--prune", "--secrets")
    assert done.stderr.count("removed ") == 10
    assert {path.name for path in files_under(out)} == {"notes.txt", "2_default_deployment_blog.yaml"}


def test_a_workload_that_loses_its_policy_stops_all_writing(tmp_path, out):
    before = files_under(out)
    done = plan_into(tmp_path, SHOP, "--prune")
    assert done.returncode == 2
    assert "no policy selects Deployment default/web any more" in done.stderr
    assert files_under(out) == before


def test_a_file_that_a_merge_broke_is_written_anew(tmp_path, out):
    path = out / "us" / "2_default_deployment_web.yaml"
    whole = path.read_text()
    path.write_text(whole + "<<<<<<< HEAD\n[")
    written(tmp_path, [*SHOP, placement(WEB)])
    assert path.read_text() == whole


def test_a_folder_of_the_last_release_is_taken_over_whole_and_no_replica_moves(tmp_path):
    """Commit f3da2df wrote `released/out` from `released/hub.yaml`, when eu had twice the cores of us."""
    out = shutil.copytree(RELEASED / "out", tmp_path / "out")
    before = files_under(out)

    def plan(*flags):
        for name, cores in {"eu": "32", "us": "64"}.items():
            (tmp_path / f"{name}.json").write_text(listed(node(name, cores)))
        members = [
            f"--cluster={name}={at}"
            for name in ("eu", "us")
            for at in (tmp_path / f"{name}.json", RELEASED / "out" / name)
        ]
        return answer("fleet", "plan", *members, "--out", out, "--secrets", "--prune", *flags)

    workloads = plan("-f", RELEASED / "hub.yaml")["workloads"]

    assert (
        [each["clusters"] for each in workloads]
        == [each["previous"] for each in workloads]
        == [{"eu": 4, "us": 2}, {"eu": 2, "us": 1}]
    )
    assert files_under(out) == before
    plan("-f", "-")
    assert objects_in(out / "eu") == objects_in(out / "us") == {}
