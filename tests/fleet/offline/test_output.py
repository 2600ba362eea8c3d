"""What `moorage fleet plan --out` writes, and what it leaves alone."""

import json
import shutil
import stat

import pytest

from tests.support.builders import claim, deployment, document, pod_spec, service, with_metadata, with_spec
from tests.support.fleet_output import (
    autoscaler,
    files_under,
    objects_in,
    override,
    placement,
    plan_into,
    secret,
    written,
)

WEB = deployment("web", 6, "1")
SERVICE = service("web", {"app": "web"})
PULLING = deployment("web", 6, imagePullSecrets=[{"name": "pull"}])
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def config_map(name):
    return document("v1", "ConfigMap", name, "default", data={"answer": "n", "octal": "0o7", "script": "a\n  é\n"})


def job(**spec):
    return document("batch/v1", "Job", "crunch", "default", spec={"template": {"spec": pod_spec("1")}, **spec})


def stored(original, **metadata):
    assigned = {"uid": "1", "resourceVersion": "7", "generation": 2, "creationTimestamp": "2025-01-01T00:00:00Z"}
    return with_metadata(original, **assigned, **metadata) | {"status": {}}


def test_each_member_gets_its_share_and_every_field_that_the_user_wrote(tmp_path):
    web = with_metadata(WEB, annotations={"on": "yes", "size": "1e3"}, finalizers=["example.com/keep"])
    web = with_spec(web, minReadySeconds=0, fieldOfTomorrow={"list": [1.5, None, False, ""], "empty": {}})
    assert written(tmp_path, [web, placement(web)]) == {
        "eu": {"Deployment/web": with_spec(web, replicas=4)},
        "us": {"Deployment/web": with_spec(web, replicas=2)},
        "ap": {},
    }


def test_an_override_changes_one_member_and_brings_what_it_refers_to(tmp_path):
    source = [{"configMapRef": {"name": "american"}}]
    change = override("us", "Deployment", ("add", "/spec/template/spec/containers/0/envFrom", source))
    out = written(tmp_path, [WEB, config_map("american"), placement(WEB), change])
    assert out["eu"] == {"Deployment/web": with_spec(WEB, replicas=4)}
    assert out["us"]["Deployment/web"]["spec"]["template"]["spec"]["containers"][0]["envFrom"] == source
    assert out["us"]["ConfigMap/american"] == config_map("american")


def test_an_override_may_set_what_a_server_would_assign(tmp_path):
    change = override("us", "Service", ("add", "/spec/clusterIP", "10.1.0.9"), api_version="v1")
    out = written(tmp_path, [WEB, stored(with_spec(SERVICE, clusterIP="10.0.0.1")), placement(WEB), change])
    assert [out[name]["Service/web"]["spec"].get("clusterIP") for name in ("eu", "us")] == [None, "10.1.0.9"]


def test_only_what_the_workload_uses_goes_with_it(tmp_path):
    projected = {"sources": [{"configMap": {"name": name}} for name in ("settings", "kube-root-ca.crt")]}
    web = deployment("web", 6, serviceAccountName="robot", volumes=[{"name": "all", "projected": projected}])
    account = document("v1", "ServiceAccount", "robot", "default", imagePullSecrets=[{"name": "pull"}])
    used = [config_map("settings"), account, secret("pull"), SERVICE]
    unused = [config_map("other"), config_map("kube-root-ca.crt"), secret("other"), service("db", {"app": "db"})]
    unused.append(service("web", {"app": "web"}, namespace="elsewhere"))
    out = written(tmp_path, [web, *used, *unused, placement(web)], "--secrets")
    assert set(out["us"]) == {
        "Deployment/web",
        "ConfigMap/settings",
        "ServiceAccount/robot",
        "Secret/pull",
        "Service/web",
    }
    assert all(each in out["us"].values() for each in used)
    assert out["ap"] == {}


def test_files_sort_in_the_order_in_which_they_must_be_applied(tmp_path):
    web = deployment("web", 6, namespace="shop")
    out = written(tmp_path, [web, service("web", {"app": "web"}, namespace="shop"), placement(web)])
    assert list(out["eu"]) == ["Namespace/shop", "Service/web", "Deployment/web"]


def test_secrets_are_left_out_and_named_even_when_a_policy_selects_them(tmp_path):
    done = plan_into(tmp_path, [PULLING, secret("pull"), secret("key"), placement(PULLING, secret("key"))])
    assert "--secrets: default/key, default/pull" in done.stderr
    assert set(objects_in(tmp_path / "out" / "eu")) == {"Deployment/web"}


def test_a_secrets_file_is_private_even_if_it_was_widened(tmp_path):
    for _ in range(2):
        written(tmp_path, [PULLING, secret("pull"), placement(PULLING)], "--secrets")
        (path,) = (tmp_path / "out" / "eu").glob("*secret*")
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        path.chmod(0o644)


def exposed(*node_ports, **spec):
    ports = [{"port": 80 + number} | ({"nodePort": each} if each else {}) for number, each in enumerate(node_ports)]
    return with_spec(SERVICE, type="NodePort", ports=ports, **spec)


IPS = {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack"}
OWNS_PORT_80 = [{"fieldsV1": {"f:spec": {"f:ports": {'k:{"port":80,"protocol":"TCP"}': {"f:nodePort": {}}}}}}]
BOUND = {"pv.kubernetes.io/bound-by-controller": "yes", "pv.kubernetes.io/bind-completed": "yes"}
TOKEN = {"type": "kubernetes.io/service-account-token"}
CLEANING = {
    "a cluster IP goes": (stored(with_spec(SERVICE, **IPS)), SERVICE),
    "headless stays": (stored(with_spec(SERVICE, clusterIP="None")), with_spec(SERVICE, clusterIP="None")),
    "a manifest keeps its address and port": (exposed(30080, clusterIP="10.0.0.1"),) * 2,
    "only the node port that was applied stays": (
        stored(exposed(30080, 31234), annotations={LAST_APPLIED: json.dumps(exposed(30080, None))}),
        exposed(30080, None),
    ),
    "only the node port that has a manager stays": (
        stored(exposed(30080, 31234), managedFields=OWNS_PORT_80),
        exposed(30080, None),
    ),
    "a broken record of what was applied is no record": (stored(SERVICE, annotations={LAST_APPLIED: "[1"}), SERVICE),
    "a claim forgets its volume": (
        stored(
            with_spec(claim("data"), volumeName="pv"), annotations=BOUND, finalizers=["kubernetes.io/pvc-protection"]
        ),
        claim("data"),
    ),
    "a token stays in its cluster": (stored(secret("robot", **TOKEN)), secret("robot", **TOKEN) | {"data": {}}),
}


@pytest.mark.parametrize(("given", "expected"), CLEANING.values(), ids=CLEANING)
def test_what_a_server_assigned_is_removed(tmp_path, given, expected):
    assert list(written(tmp_path, [given, placement(given)], "--secrets")["eu"].values()) == [expected]


@pytest.mark.parametrize("is_manual", [False, True])
def test_a_jobs_selector_stays_only_if_it_is_manual(tmp_path, is_manual):
    labels = {"batch.kubernetes.io/controller-uid": "1"}
    template = {"metadata": {"labels": labels | {"team": "a"}}, "spec": pod_spec("1")}
    crunch = stored(job(selector={"matchLabels": labels}, manualSelector=is_manual, template=template))
    spec = written(tmp_path, [crunch, placement(crunch)])["eu"]["Job/crunch"]["spec"]
    assert ("selector" in spec) == is_manual
    assert spec["template"]["metadata"]["labels"] == {"team": "a"} | (labels if is_manual else {})


def test_a_divided_job_divides_its_completions(tmp_path):
    crunch = job(parallelism=3, completions=10)
    plan_into(tmp_path, [crunch, placement(crunch)])
    specs = [objects_in(tmp_path / "out" / name)["Job/crunch"]["spec"] for name in ("eu", "us")]
    assert [(each["parallelism"], each["completions"]) for each in specs] == [(2, 7), (1, 3)]


LIMITS = {
    "both limits are divided": ((3, 30), {}, {"eu": (2, 20), "us": (1, 10)}),
    "no minimum is below one": ((1, 9), {}, {"eu": (1, 6), "us": (1, 3)}),
    "a cluster's bound caps its maximum": (
        (3, 30),
        {"bounds": [{"clusters": {"names": ["us"]}, "maxReplicas": 4}]},
        {"eu": (2, 26), "us": (1, 4)},
    ),
    "Replicate divides nothing": ((3, 30), {"strategy": "Replicate"}, dict.fromkeys(("eu", "us", "ap"), (3, 30))),
    "Hybrid grows them as it grows the shares": (
        (6, 12),
        {"strategy": "Hybrid", "alpha": 0.5},
        dict.fromkeys(("eu", "us", "ap"), (4, 8)),
    ),
}


@pytest.mark.parametrize(("limits", "policy", "expected"), LIMITS.values(), ids=LIMITS)
def test_an_autoscaler_gets_its_part_of_the_limits_and_sets_the_replicas(tmp_path, limits, policy, expected):
    out = written(tmp_path, [WEB, autoscaler(*limits), placement(WEB, autoscaler(*limits), **policy)])
    assert {name for name, objects in out.items() if objects} == set(expected)
    for name, own in expected.items():
        assert out[name]["HorizontalPodAutoscaler/web"] == autoscaler(*own)
        assert "replicas" not in out[name]["Deployment/web"]["spec"]


def test_an_autoscaler_is_not_reported_as_copied_to_members_that_do_not_get_it(tmp_path):
    done = plan_into(tmp_path, [WEB, autoscaler(3, 30), placement(WEB, autoscaler(3, 30))], "-o", "json")
    assert json.loads(done.stdout)["objects"] == []


def test_planning_again_touches_no_file(tmp_path):
    written(tmp_path, [WEB, SERVICE, placement(WEB)])
    before = files_under(tmp_path / "out")
    written(tmp_path, [WEB, SERVICE, placement(WEB)])
    assert len(before) == 4
    assert files_under(tmp_path / "out") == before


def test_our_stale_files_are_removed_and_the_users_stay(tmp_path):
    written(tmp_path, [WEB, placement(WEB)])
    us = tmp_path / "out" / "us"
    (ours,) = us.iterdir()
    shutil.copy(ours, us / "my-copy.yaml")
    (us / "notes.txt").write_text("mine")
    (us / "patches").mkdir()
    ours.write_bytes(ours.read_bytes().replace(b"\n", b"\r\n"))
    written(tmp_path, [WEB, placement(WEB, weights={"eu": 1})])
    assert {path.name for path in us.iterdir()} == {"my-copy.yaml", "notes.txt", "patches"}


@pytest.mark.parametrize("is_link", [False, True])
def test_a_users_file_in_the_way_stops_all_writing(tmp_path, is_link):
    taken, mine = tmp_path / "out" / "us" / "2_default_deployment_web.yaml", tmp_path / "mine"
    taken.parent.mkdir(parents=True)
    mine.write_text("mine")
    taken.symlink_to(mine) if is_link else shutil.copy(mine, taken)
    done = plan_into(tmp_path, [WEB, placement(WEB)])
    assert (done.returncode, taken.read_text()) == (2, "mine")
    assert f"{taken} was not written by Moorage" in done.stderr
    assert not (tmp_path / "out" / "eu").exists()


def test_any_name_becomes_one_file_in_the_members_folder(tmp_path):
    names = ["../../up", "a/b", "Twin", "twin", "x" * 300, "x" * 301]
    roles = [document("rbac.authorization.k8s.io/v1", "Role", name, "default") for name in names]
    out = written(tmp_path, [*roles, placement(*roles)], regions={"eu": "eu-west", "us": "us-east"})
    assert set(out["eu"]) == {f"Role/{name}" for name in names}
    assert {path.parent for path in tmp_path.rglob("*.yaml")} == {tmp_path / "out" / name for name in out}


def test_a_members_name_cannot_be_a_path(tmp_path):
    done = plan_into(tmp_path, [WEB, placement(WEB)], "--cluster", f"../up={tmp_path / 'eu.json'}")
    assert done.returncode == 2
    assert not list(tmp_path.rglob("*.yaml"))
