import json

import pytest
import yaml

from moorage.api.kinds import group_of
from moorage.workloads.kinds import room_types
from tests.install.test_install import apply_strictly, printed

pytestmark = pytest.mark.cluster
EXTRA = ("--resource", "rollouts.argoproj.io", "--resource", "customresourcedefinitions.apiextensions.k8s.io")
READ, WRITE = "list watch", "create patch delete"
PLACED = (
    "deployments.apps statefulsets.apps daemonsets.apps jobs.batch cronjobs.batch jobs.batch.volcano.sh pods "
    "leaderworkersets.leaderworkerset.x-k8s.io podgroups.scheduling.volcano.sh podgroups.scheduling.x-k8s.io "
    "configmaps secrets serviceaccounts services horizontalpodautoscalers.autoscaling poddisruptionbudgets.policy "
    "ingresses.networking.k8s.io networkpolicies.networking.k8s.io serviceexports.multicluster.x-k8s.io "
    "destinationrules.networking.istio.io listeners.skupper.io connectors.skupper.io rollouts.argoproj.io "
    "roles.rbac.authorization.k8s.io rolebindings.rbac.authorization.k8s.io"
)
KEPT = "namespaces persistentvolumeclaims"
POLICIES = (
    "clusters.moorage.dev placementpolicies.moorage.dev bundles.moorage.dev "
    "propagationpolicies.policy.karmada.io clusterpropagationpolicies.policy.karmada.io "
    "overridepolicies.policy.karmada.io clusteroverridepolicies.policy.karmada.io"
)
LEASES = "leases.coordination.k8s.io"


def requests(verbs, resources, **where):
    for each in resources.split():
        resource, _, subresource = each.partition("/")
        plural, _, group = resource.partition(".")
        for verb in verbs.split():
            yield {"verb": verb, "group": group, "resource": plural, "subresource": subresource, **where}


def check_rights(hub, namespace, needed, needless):
    def may(request):
        spec = {"user": f"system:serviceaccount:{namespace}:moorage-fleet", "resourceAttributes": request}
        return hub.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"][
            "allowed"
        ]

    hub.wait_until(lambda: all(map(may, needed)), "every right that is needed", timeout=10)
    assert list(filter(may, needless)) == []


def install(hub, flag, namespace):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    hub.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}})
    manifests = printed(flag, "-n", namespace, *EXTRA)
    apply_strictly(hub.plane, manifests)
    return list(yaml.safe_load_all(manifests))


@pytest.fixture(scope="module")
def installed(hub):
    """Both on one server, where neither may replace the other's roles."""
    return install(hub, "--fleet-hub", "centre"), install(hub, "--fleet-member", "edge")


def test_on_the_hub_it_writes_only_its_results(hub, installed):
    needed = [
        *requests(READ, f"{PLACED} {KEPT} {POLICIES} placements.moorage.dev"),
        *requests(WRITE, "placements.moorage.dev"),
        *requests("patch", "clusters.moorage.dev/status"),
        *requests("create patch", "events.events.k8s.io"),
        *requests("create get update", LEASES, namespace="centre", name="moorage-fleet"),
    ]
    needless = [
        *requests(f"{WRITE} update", f"{PLACED} {KEPT} {POLICIES}"),
        *requests("list", "nodes"),
        *requests("update", LEASES, namespace="centre", name="moorage"),
        *requests("create", LEASES, namespace="default"),
    ]

    check_rights(hub, "centre", needed, needless)


def test_in_a_member_it_never_deletes_a_namespace_or_a_claim(hub, installed):
    planned = " ".join(f"{kind.plural}.{group_of(kind.api_version)}" for kind in room_types())
    needed = [
        *requests(READ, planned),
        *requests(f"get {READ} {WRITE}", PLACED),
        *requests(f"get {READ} create patch", KEPT),
    ]
    needless = [
        *requests("delete", f"{KEPT} customresourcedefinitions.apiextensions.k8s.io"),
        *requests(f"{READ} {WRITE}", f"{POLICIES} {LEASES} clusterrolebindings.rbac.authorization.k8s.io"),
        *requests("bind escalate", "roles.rbac.authorization.k8s.io clusterroles.rbac.authorization.k8s.io"),
        *requests(WRITE, "nodes persistentvolumes resourcequotas pods/exec pods/binding serviceaccounts/token"),
        *requests("deletecollection update", PLACED),
    ]

    check_rights(hub, "edge", needed, needless)


def test_the_controllers_pods_pass_the_restricted_level(hub, installed):
    metadata, spec = {"name": "replica", "namespace": "centre"}, installed[0][-1]["spec"]["template"]["spec"]

    apply_strictly(hub.plane, json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))

    [container] = hub.get("Pod", "replica", "centre")["spec"]["containers"]
    assert " ".join(container["command"] + container["args"]) == (
        "moorage fleet run --leader-elect-resource-namespace centre --listen :10251"
    )
