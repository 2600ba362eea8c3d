import json
import subprocess
from base64 import b64decode

import pytest
import yaml

from moorage.api.kinds import SCHEDULING_KINDS, group_of
from tests.cli.command import answer, listed, moorage
from tests.support.questions import configuration_file, with_arguments

REFUSED = {
    "a scheduler name with capitals": (["--scheduler-name", "Mine"], "--scheduler-name: 'Mine'"),
    "a scheduler name too long for a label": (["--scheduler-name", "a" * 56], "up to 55"),
    "kube-scheduler's own Lease": (["--scheduler-name", "kube-scheduler"], "Kubernetes' own"),
    "a namespace with a dot": (["-n", "a.b"], "--namespace: 'a.b'"),
    "an empty image": (["--image", ""], "--image"),
    "a ConfigMap without a name": (["--policy-config-map", "ns/"], "--policy-config-map"),
    "flags that the reader role would ignore": (["--reader", "-n", "a"], "--reader"),
    "flags that the patch would ignore": (["--lws-patch", "-n", "a"], "--lws-patch"),
    "flags that the CRDs would ignore": (["--crds", "-n", "a"], "--crds does not take --namespace"),
    "an image for a member, which runs nothing": (["--fleet-member", "--image", "a"], "does not take --image"),
    "a kind to place without a fleet": (["--resource", "a.example.com"], "needs --fleet-hub or --fleet-member"),
    "every kind": (["--fleet-member", "--resource", "*"], "--resource: '*'"),
    "a subresource": (["--fleet-hub", "--resource", "pods/exec"], "--resource: 'pods/exec'"),
    "a policy to place": (["--fleet-member", "--resource", "placementpolicies.moorage.dev"], "never placed"),
    "a fleet's namespace with a dot": (["--fleet-member", "-n", "a.b"], "--namespace: 'a.b'"),
    "the fleet's account": (["--scheduler-name", "fleet"], "the fleet's controller"),
    "the fleet's Lease": (["--scheduler-name", "moorage-fleet"], "the fleet's controller"),
    "an unknown preset": (["--preset", "pak"], "unknown preset 'pak'"),
    "a preset for the CRDs": (["--crds", "--preset", "pack"], "--crds does not take --preset"),
    "a name for a shadow": (["--shadow", "--scheduler-name", "a"], "--shadow does not take --scheduler-name"),
    "a scheduler to shadow with no name": (["--shadow", "volcano,"], "expected schedulers' names"),
    "two things to print alone": (["--lws-patch", "--reader"], "not allowed with"),
}


def printed(*flags):
    done = moorage("install", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(("flags", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_bad_flags_print_nothing(flags, cause):
    done = moorage("install", *flags)

    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_two_replicas_run_under_the_given_name():
    *_, deployment = yaml.safe_load_all(printed("--scheduler-name", "gpu", "-n", "ops", "--image", "mine:1"))

    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert (deployment["spec"]["replicas"], container["image"]) == (2, "mine:1")
    assert " ".join(container["command"] + container["args"]) == (
        "moorage run --scheduler-name gpu --leader-elect-resource-namespace ops --listen :10251"
    )


def test_one_copy_of_a_shadow_runs_with_the_configuration_and_may_only_read():
    _, role, _, stored, deployment = yaml.safe_load_all(printed("--shadow", "a,b", "--shadow", "c", "--preset", "pack"))

    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"list", "watch"}
    assert (deployment["spec"]["replicas"], container["args"][:2]) == (1, ["--shadow", "a,b,c"])
    assert "--config" in container["args"]
    assert "MostAllocated" in stored["data"]["config.json"]


def test_the_pods_mount_the_file_laid_over_the_preset(tmp_path):
    file = configuration_file(tmp_path, {"schedulerName": "gpu", **with_arguments("Gangs", topologyLevels=["leaf"])})
    flags = ["--config", str(file), "--preset", "pack"]
    *_, stored, deployment = yaml.safe_load_all(printed(*flags))

    pod, [(key, text)] = deployment["spec"]["template"]["spec"], stored["data"].items()
    [container], [volume] = pod["containers"], pod["volumes"]
    assert (stored["metadata"]["name"], deployment["metadata"]["name"]) == (volume["configMap"]["name"], "moorage-gpu")
    assert container["args"][-2:] == ["--config", f"{container['volumeMounts'][0]['mountPath']}/{key}"]
    (mounted := tmp_path / key).write_text(text)
    assert answer("config", "--config", str(mounted))["profiles"] == answer("config", *flags)["profiles"]


def test_another_configuration_restarts_the_pods():
    first, second = (list(yaml.safe_load_all(printed("--preset", name)))[-1] for name in ("pack", "random"))

    assert first["spec"]["template"] != second["spec"]["template"]


def install_with(folder, **fields):
    file = configuration_file(folder)
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))
    return moorage("install", "--config", str(file))


def test_a_configuration_with_a_password_goes_in_a_secret(tmp_path):
    done = install_with(tmp_path, extenders=[{"urlPrefix": "https://me:hunter2@example.com", "filterVerb": "f"}])
    *_, stored, deployment = yaml.safe_load_all(done.stdout)

    assert deployment["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"] == stored["metadata"]["name"]
    assert (stored["kind"], b"hunter2" in b64decode(stored["data"]["config.json"])) == ("Secret", True)


def test_kube_schedulers_own_account_and_lease_are_left_out(tmp_path):
    theirs = {"leaderElection": {"resourceName": "kube-scheduler"}, "clientConnection": {"kubeconfig": "/k.conf"}}
    done = install_with(tmp_path, **theirs)
    stored = json.loads(list(yaml.safe_load_all(done.stdout))[-2]["data"]["config.json"])

    assert (stored["leaderElection"]["resourceName"], stored.get("clientConnection")) == ("moorage", None)
    assert done.stderr.count("is left out") == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"leaderElection": {"leaderElect": False}}, "two replicas"),
        ({"profiles": [{"schedulerName": "default-scheduler"}]}, "would compete with kube-scheduler"),
        ({"profiles": [{"plugins": {"score": {"enabled": [{"name": "Best"}]}}}]}, "unknown plugin Best"),
    ],
)
def test_a_configuration_that_would_do_harm_is_not_installed(tmp_path, fields, cause):
    done = install_with(tmp_path, **fields)

    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


def test_a_scheduler_never_takes_the_name_of_someone_elses_role():
    objects = yaml.safe_load_all(printed("--scheduler-name", "admin"))

    assert {each["metadata"]["name"].partition("-lws-")[0] for each in objects} == {"moorage-admin"}


def test_the_crds_come_alone():
    alone = list(yaml.safe_load_all(printed("--crds")))

    assert [each["spec"]["names"]["kind"] for each in alone] == ["Cluster", "PlacementPolicy", "Placement", "Bundle"]


def apply_strictly(plane, manifests, *flags):
    argv = [plane.binaries / "kubectl", f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder / 'cache'}"]
    argv += ["apply", "--validate=strict", "--warnings-as-errors", "-f", "-", *flags]
    done = subprocess.run(argv, input=manifests, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.cluster
@pytest.mark.parametrize("flags", [[], ["--reader"], ["--scheduler-name", "y"], ["--scheduler-name", "1e3"]], ids=str)
def test_the_api_server_accepts_it(control_plane, flags):
    apply_strictly(control_plane, printed(*flags), "--dry-run=server")


@pytest.fixture
def installed(cluster):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "locked", "labels": labels}})
    manifests = printed(
        "--scheduler-name", "gpu", "-n", "locked", "--policy-config-map", "default/policy", "--preset", "pack"
    )
    objects = list(yaml.safe_load_all(manifests))
    apply_strictly(cluster.plane, listed(*objects))
    yield objects
    cluster.plane.kubectl("delete", "-f", "-", stdin=listed(*objects))


@pytest.mark.cluster
def test_its_pods_pass_the_restricted_level(cluster, installed):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "replica", "namespace": "locked"}}

    apply_strictly(cluster.plane, json.dumps(pod | {"spec": installed[-1]["spec"]["template"]["spec"]}))

    assert cluster.get("Pod", "replica", "locked")["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.cluster
def test_the_account_may_schedule_and_nothing_else(cluster, installed):
    def may(verb, resource, group="", namespace="default", name=""):
        resource, _, subresource = resource.partition("/")
        attributes = {
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "namespace": namespace,
        }
        spec = {"user": "system:serviceaccount:locked:moorage-gpu", "resourceAttributes": attributes | {"name": name}}
        review = cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    leases = ("leases", "coordination.k8s.io")
    needed = [
        *(
            (verb, kind.plural, group_of(kind.api_version), "")
            for kind in SCHEDULING_KINDS
            for verb in ("list", "watch")
        ),
        *[("get", "pods"), ("delete", "pods"), ("create", "pods/binding"), ("patch", "pods/status")],
        *[("patch", "persistentvolumes", "", ""), ("patch", "persistentvolumeclaims")],
        *[("create", "events", "events.k8s.io"), ("patch", "events", "events.k8s.io")],
        *[("create", *leases, "locked"), ("get", *leases, "locked", "gpu"), ("update", *leases, "locked", "gpu")],
        ("get", "configmaps", "", "default", "policy"),
        *[("create", "pods/eviction"), ("list", "limitranges"), ("list", "resourcequotas")],
        *((verb, "configmaps", "", "locked", "gpu-moves") for verb in ("get", "create", "patch")),
        *((verb, "podgroups", "scheduling.volcano.sh") for verb in ("create", "patch", "delete")),
        *[("patch", "podgroups/status", "scheduling.x-k8s.io"), ("get", "jobs", "batch.volcano.sh")],
    ]
    needless = [
        *[("patch", "podgroups", "scheduling.x-k8s.io"), ("patch", "leaderworkersets", "leaderworkerset.x-k8s.io")],
        *[("get", "secrets"), ("list", "configmaps"), ("get", "configmaps", "", "default", "other")],
        *[("create", "configmaps", "", "locked"), ("patch", "configmaps", "", "locked", "other")],
        *[("create", "pods"), ("patch", "pods"), ("patch", "nodes", "", ""), ("list", "deployments", "apps")],
        *[("update", *leases, "locked", "other"), ("update", *leases, "kube-system", "kube-scheduler")],
    ]

    cluster.wait_until(lambda: all(may(*each) for each in needed), "every right that scheduling needs", timeout=10)
    assert [each for each in needless if may(*each)] == []
