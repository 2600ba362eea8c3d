"""What goes with a workload, on real API servers and with only the rights that `moorage install` prints."""

import pytest

from tests.cli.command import listed, moorage
from tests.support.builders import document
from tests.support.fleet_output import RBAC, binding, disruption_budget, network_policy, role
from tests.support.live_fleet import ACCOUNT, MOORAGE, ON_ONE_WORKER, POLICY, deployment, patiently, policy, wait_for

pytestmark = ON_ONE_WORKER
BUDGET, NETWORK_POLICY = "policy/v1/PodDisruptionBudget", "networking.k8s.io/v1/NetworkPolicy"
ROLE, ROLE_BINDING = f"{RBAC}/v1/Role", f"{RBAC}/v1/RoleBinding"
WEB = deployment("web", 6)
WEB["spec"]["template"]["spec"]["serviceAccountName"] = "robot"
ROBOT = document("v1", "ServiceAccount", "robot")
COMPANIONS = [ROBOT, role("reader"), binding("reader"), network_policy("deny", {}), disruption_budget(minAvailable=3)]


def may(app, member, verb, resource):
    attributes = {"verb": verb, "resource": resource, "namespace": app.namespace}
    spec = {"user": f"system:serviceaccount:{app.namespace}:robot", "resourceAttributes": attributes}
    review = app.fleet[member].call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    return review["status"]["allowed"]


def minimums(app):
    return {name: each["spec"]["minAvailable"] for name, each in app.copies("budget", BUDGET).items()}


def holders(app):
    named = (("deny", NETWORK_POLICY), ("reader", ROLE), ("reader", ROLE_BINDING))
    return [set(app.copies(*each)) for each in named]


def test_they_follow_the_workload_and_the_budget_follows_its_shares(app):
    app.create(*COMPANIONS)
    app.place(WEB, weights={"eu": 2, "us": 1})

    wait_for(lambda: (holders(app), minimums(app)), ([{"eu", "us"}] * 3, {"eu": 2, "us": 1}))
    patiently(lambda: may(app, "us", "get", "configmaps"), "the account to have its right")

    app.patch("web", {"spec": {"weights": {"eu": None, "asia": 2}}}, POLICY)

    wait_for(lambda: (holders(app), minimums(app)), ([{"asia", "us"}] * 3, {"asia": 2, "us": 1}))


def test_apply_writes_them_in_an_order_that_a_member_accepts(app):
    objects = listed(*map(app.own, [*COMPANIONS, WEB, policy(WEB, weights={"eu": 2, "us": 1})]))

    done = moorage("fleet", "apply", "-f", "-", "--fleet-name", "once", *app.fleet.member_flags, stdin=objects)

    assert done.returncode == 0, done.stderr
    assert (holders(app), minimums(app)) == ([{"eu", "us"}] * 3, {"eu": 2, "us": 1})
    for name in ("eu", "us"):
        app.fleet[name].delete("Deployment", "web", app.namespace)


@pytest.mark.parametrize("is_cluster_role", [False, True])
def test_a_member_grants_only_what_it_has_given_the_controller(app, is_cluster_role):
    """No server has checked that a Bundle's author holds these rights."""
    rights = [binding("more", role_kind="ClusterRole", role_name="cluster-admin")]
    rights = rights if is_cluster_role else [role("more", "podtemplates"), binding("more")]
    objects = [app.own(each) for each in (*rights, ROBOT, WEB, policy(WEB, weights={"eu": 1}))]
    app.create(document(MOORAGE, "Bundle", "all", spec={"objects": objects}))

    patiently(lambda: "attempting to grant RBAC permissions" in str(app.status("web")), "the refusal to be reported")
    assert not may(app, "eu", "get", "podtemplates")

    leave = binding("leave", ACCOUNT[0], "ClusterRole", "cluster-admin", subject={"namespace": ACCOUNT[1]})
    app.fleet["eu"].create(app.own(leave))

    patiently(lambda: may(app, "eu", "get", "podtemplates"), "the member to allow it")
