"""Which nodes a pod's device claims let through, which devices it gets, and how a miss is worded."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.cli.command import answer, listed
from tests.support import nvidia as n
from tests.support.builders import GPU, HOSTNAME, deployment, document, node, pod, pod_spec, running, with_spec
from tests.support.questions import explained, feasible, placements, planned

CLUSTER = [*n.classes(), node("a"), node("b"), n.gpus("a", 2), n.gpus("b", 4)]
NO_KEY = [{"cel": {"expression": f"device.attributes['{n.GPUS}'].colour == 'red'"}}]


def by_node(objects):
    return Counter(placements(objects).values())


def reached_by(source, **where):
    return {**source, "spec": {key: value for key, value in source["spec"].items() if key != "nodeName"} | where}


def in_rack(rack):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}]}


def test_each_pod_of_a_template_takes_devices_of_its_own():
    assert by_node([*CLUSTER, n.template(count=2), deployment("w", 4, **n.from_template())]) == {
        "a": 1,
        "b": 2,
        None: 1,
    }


def test_pods_that_share_a_claim_go_where_its_devices_are():
    pods = [pod(f"p{number}", "1500m", **n.from_claim("c")) for number in range(3)]
    result = planned([*CLUSTER, n.device_claim("c"), *pods])
    assert result["p0"].node == result["p1"].node is not None
    assert "1 Insufficient cpu, 1 resourceclaim not available on the node" in result["p2"].message


def test_devices_that_a_claim_holds_are_not_given_again():
    holder = n.holding(running("old", "b", **n.from_template()), 0, 3)
    objects = [*CLUSTER, *holder, n.template(count=2, same=n.ROOT), pod("p", **n.from_template())]
    assert feasible(objects) == ["a"]


def test_a_running_pod_that_was_written_without_its_claim_holds_devices():
    objects = [running("old", "a", **n.from_template()), *CLUSTER, n.template(count=2), pod("p", **n.from_template())]
    assert feasible(objects) == ["b"]


def test_admin_access_neither_minds_nor_takes_devices():
    admin = document("v1", "Namespace", "default", labels={"resource.kubernetes.io/admin-access": "true"})
    templates = [n.template(count=4), n.template("watch", 4, adminAccess=True)]
    pods = [pod(f"p{number}", **n.from_template(name)) for number, name in enumerate(["watch", "gpu", "watch"])]
    assert by_node([admin, *CLUSTER, *templates, *pods]) == {"b": 3}


def test_a_device_that_several_nodes_reach_is_given_once():
    hosts = [node(name, labels={"rack": name[0]}) for name in ("x1", "x2", "y1")]
    pool = reached_by(n.gpus("x", 3), nodeSelector=in_rack("x"))
    found = by_node([*n.classes(), *hosts, pool, n.template(), deployment("w", 5, **n.from_template())])
    assert (found["x1"] + found["x2"], found["y1"], found[None]) == (3, 0, 2)


def test_only_the_latest_generation_of_a_pool_counts():
    newer = with_spec(n.gpus("b", 1), pool={"name": "b", "generation": 2, "resourceSliceCount": 1})
    newer["metadata"] = {"name": "newer"}
    assert feasible([*CLUSTER, newer, n.template(count=2), pod("p", **n.from_template())]) == ["a"]


def test_an_invalid_pool_closes_only_its_own_node():
    twin = n.gpus("b", 1) | {"metadata": {"name": "twin"}}
    assert feasible([*CLUSTER, twin, n.template(), pod("p", **n.from_template())]) == ["a"]
    message = explained([*CLUSTER, twin, n.template(count=3), pod("p", **n.from_template())]).message
    assert "1 pool b is invalid: duplicate device name gpu-0" in message


@pytest.mark.parametrize("way", ["request", "class", "iteration", "constraint"])
def test_an_attribute_in_which_all_devices_differ_can_still_be_read(way):
    hosts = [f"h{number}" for number in range(12)]
    own = f"device.attributes['{n.GPUS}']"
    test = (
        f"{own}.exists(k, k.endsWith('id') && {own}[k] == 'GPU-h11-3')"
        if way == "iteration"
        else f"{own}.uuid == 'GPU-h11-3'"
    )
    selectors = [{"cel": {"expression": test}}]
    claim = n.device_claim("c", selectors=selectors)
    objects = [*n.classes(), *map(node, hosts), *(n.gpus(each, 8) for each in hosts), n.template()]
    if way == "class":
        objects.append(document(n.VERSION, "DeviceClass", "one", spec={"selectors": selectors}))
        claim = n.device_claim("c", device_class="one")
    if way == "constraint":
        claim = n.device_claim("c", same=f"{n.GPUS}/uuid")
    first, last = (
        pod(name, nodeSelector={HOSTNAME: "h11"}, **claims)
        for name, claims in [("o", n.from_template()), ("p", n.from_claim("c"))]
    )
    assert planned([*objects, claim, first, last])["p"].devices == [
        f"{n.GPUS}/h11/gpu-{1 if way == 'constraint' else 3}"
    ]


def test_a_taint_rule_bars_all_but_those_who_tolerate_it():
    spec = {"deviceSelector": {"pool": "b"}, "taint": {"key": "broken", "effect": "NoSchedule"}}
    objects = [*CLUSTER, document(n.VERSION, "DeviceTaintRule", "r", spec=spec), pod("p", **n.from_template())]
    assert feasible([*objects, n.template()]) == ["a"]
    assert feasible([*objects, n.template(tolerations=[{"key": "broken", "operator": "Exists"}])]) == ["a", "b"]


def test_a_later_subrequest_for_all_is_used_on_the_nodes_where_kube_scheduler_uses_it():
    claim, of_class = n.device_claim("c"), {"deviceClassName": n.GPUS}
    options = [{"name": "five", "count": 5, **of_class}, {"name": "all", "allocationMode": "All", **of_class}]
    claim["spec"]["devices"]["requests"] = [{"name": "gpu", "firstAvailable": options}]
    assert feasible([*CLUSTER, claim, pod("p", **n.from_claim("c"))]) == []
    options[0]["count"] = 1
    options[0]["selectors"] = [{"cel": {"expression": "false"}}]
    assert (
        len(planned([*CLUSTER, claim, pod("p", nodeSelector={HOSTNAME: "b"}, **n.from_claim("c"))])["p"].devices) == 4
    )


def test_extended_resources_come_from_devices_where_a_node_does_not_offer_them():
    plain, claiming = deployment("plain", 9, resources={GPU: "1"}), pod("p", **n.from_template())
    objects = [*CLUSTER, node("c", resources={GPU: "1"}), node("d"), n.template(count=3), claiming, plain]
    assert by_node(objects) == {"a": 2, "b": 2, "c": 1, None: 5}


@pytest.mark.parametrize(("first", "is_sidecar", "taken"), [(1, False, 2), (3, False, 3), (1, True, 3)])
def test_an_init_container_uses_the_devices_of_the_containers_after_it(first, is_sidecar, taken):
    init = {**pod_spec(resources={GPU: str(first)})["containers"][0], "name": "init"}
    init |= {"restartPolicy": "Always"} if is_sidecar else {}
    assert len(planned([*CLUSTER, pod("p", resources={GPU: "2"}, initContainers=[init])])["p"].devices) == taken


def test_any_class_can_be_asked_for_as_a_resource():
    asking = pod("p", resources={f"deviceclass.resource.kubernetes.io/{n.GPUS}": "3"})
    assert feasible([*CLUSTER, asking]) == ["b"]


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([], 'could not find ResourceClaim "default/c"'),
        ([n.device_claim("c", device_class="none")], "request gpu: device class none does not exist"),
        ([n.device_claim("c", 5)], "0/2 nodes are available: 2 cannot allocate all claims."),
        (
            [n.device_claim("c", selectors=NO_KEY)],
            'running "DynamicResources" filter plugin: claim default/c: selector #0: CEL runtime error: no such key',
        ),
    ],
)
def test_a_miss_is_worded_as_upstream_and_stops_no_other_pod(objects, words):
    pods = planned([*CLUSTER, *objects, n.template(), pod("p", **n.from_claim("c")), pod("q", **n.from_template())])
    assert words in pods["p"].message
    assert pods["q"].node


@pytest.mark.parametrize("command", [["plan"], ["explain", "p"]])
def test_an_error_is_reported_without_a_count_of_nodes(command):
    given = listed(*CLUSTER, n.device_claim("c", selectors=NO_KEY), pod("p", **n.from_claim("c")))
    (result,) = answer(*command, "-f", "-", stdin=given)["pods"]
    assert result["message"].startswith('running "DynamicResources" filter plugin: ')


def test_an_error_counts_only_on_a_node_that_earlier_filters_let_through():
    red = n.gpus("a", 1)
    red["spec"]["devices"][0]["attributes"]["colour"] = {"string": "red"}
    objects = [*n.classes(), node("a"), node("b", "1"), red, n.gpus("b", 1), n.device_claim("c", selectors=NO_KEY)]
    assert placements([*objects, pod("p", "2", **n.from_claim("c"))]) == {"p": "a"}
    assert placements([*objects, pod("p", "1", **n.from_claim("c"))]) == {"p": None}


def test_a_plan_without_devices_does_not_load_them():
    program = (
        f"import moorage, sys; moorage.plan(moorage.load(objects={[node('a'), pod('p')]}));"
        "sys.exit(' '.join(each for each in sys.modules if each.startswith(('moorage.state.devices', 'cel'))) or 0)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
