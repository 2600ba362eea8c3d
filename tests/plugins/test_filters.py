"""What each built-in filter lets through, and how it words a miss."""

import pytest

from tests.support.builders import (
    GPU,
    HOSTNAME,
    REQUIRED,
    ZONE,
    attracted_to,
    node,
    pod,
    repelled_by,
    running,
    spread,
    term,
)
from tests.support.questions import configuration_file, explained, feasible, planned, with_arguments

WEB, DB = {"app": "web"}, {"app": "db"}
TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}
UNSELECTED = "node(s) didn't match Pod's node affinity/selector"
SKEWED = "node(s) didn't match pod topology spread constraints"


def listening(**port):
    return {"containers": [{"name": "main", "image": "web", "ports": [{"containerPort": 80, "hostPort": 80, **port}]}]}


def node_affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def spreading(**fields):
    return pod("p", labels=WEB, topologySpreadConstraints=[spread("web", **fields)])


# The objects, then node a's reason and its figures.
MISSES = {
    "a cordon": ([node("a", unschedulable=True), pod("p")], "node(s) were unschedulable", "is cordoned"),
    "a taint is named": (
        [node("a", taints=[TAINT]), pod("p", tolerations=[{"key": "team", "value": "web"}])],
        "node(s) had untolerated taint(s)",
        "has the taint team=ml:NoSchedule",
    ),
    "a shortage is the request less what is free": (
        [node("a", cpu=4), running("old", "a", cpu="2500m"), pod("p", cpu=2)],
        "Insufficient cpu",
        "lacks 500m cpu",
    ),
    "a node that is too small says so": (
        [node("a", cpu=4), pod("p", cpu=6)],
        "Insufficient cpu",
        "has 4 cpu in all, of 6 asked",
    ),
    "a device that the node lacks": ([node("a"), pod("p", resources={GPU: 1})], f"Insufficient {GPU}", f"has no {GPU}"),
    "the limit on pods": (
        [node("a", resources={"pods": 2}), running("x", "a"), running("y", "a"), pod("p")],
        "Too many pods",
        "already runs 2 pods, and allows 2",
    ),
    "a selector's missing label": ([node("a"), pod("p", nodeSelector=DB)], UNSELECTED, "lacks the label app=db"),
    "a selector's other value": (
        [node("a", labels=WEB), pod("p", nodeSelector=DB)],
        UNSELECTED,
        "has app=web, not app=db",
    ),
    "node affinity is spelt out": (
        [node("a"), pod("p", affinity=node_affinity(expression("app", "In", "db")))],
        UNSELECTED,
        "does not match the pod's node affinity (app=db)",
    ),
    "a port names its user": (
        [node("a"), running("old", "a", **listening(hostIP="10.0.0.1")), pod("p", **listening())],
        "node(s) didn't have free ports for the requested pod ports",
        "has port 80/TCP in use by default/old",
    ),
    "affinity names the company that is missing": (
        [node("a"), pod("p", affinity=attracted_to(term("db")))],
        "node(s) didn't match pod affinity rules",
        f"shares its {HOSTNAME} with no pod of app=db",
    ),
    "even the first of its kind needs the topology label": (
        [node("a"), pod("p", labels=DB, affinity=attracted_to(term("db", ZONE)))],
        "node(s) didn't match pod affinity rules",
        f"lacks the label {ZONE}, which the pod's affinity needs",
    ),
    "anti-affinity names the pod, on whichever node of the domain": (
        [
            node("a", zone="z"),
            node("b", zone="z"),
            running("db", "b", labels=DB),
            pod("p", affinity=repelled_by(term("db", ZONE))),
        ],
        "node(s) didn't match pod anti-affinity rules",
        f"shares its {ZONE} with default/db, which the pod's anti-affinity avoids",
    ),
    "another pod's anti-affinity names that pod": (
        [node("a"), running("x", "a"), running("db", "a", affinity=repelled_by(term("web"))), pod("p", labels=WEB)],
        "node(s) didn't satisfy existing pods anti-affinity rules",
        f"shares its {HOSTNAME} with default/db, whose anti-affinity repels the pod",
    ),
    "skew counts a domain that has no room": (
        [
            node("a", zone="y"),
            node("b", zone="z", unschedulable=True),
            running("x", "a", labels=WEB),
            running("y", "a", labels=WEB),
            spreading(),
        ],
        SKEWED,
        f"is in {ZONE}=y, which has 2 pods of app=web against a minimum of 0, and maxSkew is 1",
    ),
    "too few domains make the minimum zero": (
        [node("a", zone="y"), running("x", "a", labels=WEB), running("y", "a", labels=WEB), spreading(minDomains=2)],
        SKEWED,
        f"is in {ZONE}=y, which has 2 pods of app=web against a minimum of 0, and maxSkew is 1",
    ),
    "spreading needs the topology label": (
        [node("a"), spreading()],
        f"{SKEWED} (missing required label)",
        f"lacks the label {ZONE}, over which the pod spreads",
    ),
}

PASSES = {
    "a cordon can be tolerated": [node("a", unschedulable=True), pod("p", tolerations=[{"operator": "Exists"}])],
    "a taint can be tolerated": [node("a", taints=[TAINT]), pod("p", tolerations=[TAINT])],
    "a soft taint does not filter": [node("a", taints=[{**TAINT, "effect": "PreferNoSchedule"}]), pod("p")],
    "an exact fit": [node("a", cpu=4), running("old", "a", cpu=3), pod("p", cpu=1)],
    "only what is requested counts": [node("a", resources={GPU: 1}), running("old", "a", resources={GPU: 2}), pod("p")],
    "a finished pod takes no room": [
        node("a", cpu=1),
        {**running("old", "a", cpu=1), "status": {"phase": "Succeeded"}},
        pod("p", cpu=1),
    ],
    "one term of node affinity is enough": [
        node("a", labels={"cores": "10"}),
        pod("p", affinity=node_affinity(expression("app", "Exists"), expression("cores", "Gt", "9"))),
    ],
    "a port of another protocol": [node("a"), running("x", "a", **listening(protocol="UDP")), pod("p", **listening())],
    "a port on another address": [
        node("a"),
        running("old", "a", **listening(hostIP="10.0.0.1")),
        pod("p", **listening(hostIP="10.0.0.2")),
    ],
    "the first pod that wants its own kind": [node("a"), pod("p", labels=DB, affinity=attracted_to(term("db")))],
    "anti-affinity looks only in its namespaces": [
        node("a"),
        running("db", "a", labels=DB),
        pod("p", affinity=repelled_by(term("db", namespaces=["other"]))),
    ],
    "a single domain has no skew": [node("a", zone="y"), running("x", "a", labels=WEB), spreading()],
    "skew can leave out tainted nodes": [
        node("a", zone="y"),
        node("b", zone="z", taints=[TAINT]),
        running("x", "a", labels=WEB),
        spreading(nodeTaintsPolicy="Honor"),
    ],
}


@pytest.mark.parametrize(("objects", "reason", "detail"), MISSES.values(), ids=MISSES)
def test_a_miss_is_explained(objects, reason, detail):
    answer = explained(objects)
    assert answer.nodes[0].reasons == [reason]
    assert {miss.node: miss.details for miss in answer.nearest}["a"] == [detail]
    assert reason in answer.message
    assert planned(objects)["p"].message.startswith(answer.message)


@pytest.mark.parametrize("objects", PASSES.values(), ids=PASSES)
def test_a_node_passes(objects):
    assert feasible(objects) == ["a"]
    assert planned(objects)["p"].node == "a"


def test_every_blocker_is_listed_but_only_the_first_is_counted():
    answer = explained([node("a", cpu=1, taints=[TAINT]), pod("p", cpu=2)])
    assert answer.nodes[0].reasons == ["node(s) had untolerated taint(s)", "Insufficient cpu"]
    assert answer.message == "0/1 nodes are available: 1 node(s) had untolerated taint(s)."


def test_misses_go_by_blockers_then_by_whether_evictions_could_help_then_by_shortage():
    objects = [node("a", cpu=1, taints=[TAINT]), node("b", cpu="3900m"), node("c", cpu=4), node("d", cpu=4)]
    objects += [running("x", "c", cpu=3), running("y", "d", cpu=1), pod("p", cpu=4)]
    assert [miss.node for miss in explained(objects).nearest] == ["d", "c", "b", "a"]


def test_room_that_is_held_for_a_nominated_pod_is_not_free():
    nominated = {**pod("first", cpu=3), "status": {"nominatedNodeName": "a"}}
    nominated["metadata"]["uid"] = "first"
    answer = explained([node("a", cpu=4), nominated, pod("p", cpu=2)])
    assert answer.nearest[0].details == ["lacks 1 cpu", "keeps room for default/first"]


@pytest.mark.parametrize("arguments", [{"ignoredResources": [GPU]}, {"ignoredResourceGroups": ["nvidia.com"]}])
def test_a_profile_can_ignore_a_resource(tmp_path, arguments):
    config = configuration_file(tmp_path, with_arguments("NodeResourcesFit", **arguments))
    assert feasible([node("a"), pod("p", resources={GPU: 1})], config=config) == ["a"]


def test_a_profile_can_add_node_affinity(tmp_path):
    added = node_affinity(expression("app", "In", "db"))["nodeAffinity"]
    config = configuration_file(tmp_path, with_arguments("NodeAffinity", addedAffinity=added))
    answer = explained([node("a"), pod("p")], config=config)
    assert answer.nearest[0].details == ["does not match the profile's node affinity (app=db)"]


def test_a_gated_pod_stays_pending_and_takes_no_room():
    objects = [node("a", cpu=1), pod("p", cpu=1, schedulingGates=[{"name": "quota"}]), pod("next", cpu=1)]
    pods = planned(objects)
    assert (pods["p"].message, pods["next"].node) == ("waiting for scheduling gates: [quota]", "a")
    assert explained(objects).notes == ["It is not in the queue yet: waiting for scheduling gates: [quota]."]


def test_device_claims_are_refused_rather_than_ignored():
    claiming = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
    assert 'could not find ResourceClaim "default/gpu"' in planned([node("a"), claiming])["p"].message
