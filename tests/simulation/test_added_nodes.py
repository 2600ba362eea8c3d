"""What a node's copy has of the original, and what it has not."""

import pytest

from tests.support.builders import (
    DRIVER,
    HOSTNAME,
    REQUIRED,
    claim,
    document,
    node,
    pod,
    running,
    storage_class,
    volume,
    with_metadata,
)
from tests.support.questions import placements
from tests.workloads.documents import owned_by

NAME, COPY = "ip-1.internal", "ip-1.internal-new-0"


def on_the_copy(*objects, labels=None):
    """The pods that land there. The original is cordoned."""
    placed = placements([node(NAME, labels=labels, unschedulable=True), *objects], add_nodes={NAME: 1})
    return sorted(name for name, where in placed.items() if where == COPY)


@pytest.mark.parametrize(
    ("key", "value", "is_reached"),
    [
        ("openebs.io/nodename", NAME, False),
        ("example.com/disks-at", "ip-1", False),
        ("openebs.io/nodeid", "7f3a", False),
        ("topology.example.com/server", "7f3a", False),
        ("topology.ebs.csi.aws.com/zone", NAME, True),
        ("example.com/fabric", "blue", True),
    ],
)
def test_it_reaches_no_volume_of_the_original_alone(key, value, is_reached):
    where = {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}
    disk = volume("v", nodeAffinity={"required": where}, claimRef={"namespace": "default", "name": "c"})

    landed = on_the_copy(disk, claim("c", volume="v"), pod("p", claims=["c"]), labels={key: value})

    assert landed == ["p"] * is_reached


def test_a_label_that_other_nodes_share_is_kept():
    labels = {"example.com/leader-hostname": NAME}
    other = node("other", "0", labels=labels)

    assert on_the_copy(other, pod("p", "1", nodeSelector=labels), labels=labels) == ["p"]


@pytest.mark.parametrize(("size", "landed"), [("5Gi", ["p"]), ("20Gi", [])])
def test_it_has_disks_like_the_original(size, landed):
    key = "topology.example.com/node"
    driver = document("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"storageCapacity": True})
    room = document("storage.k8s.io/v1", "CSIStorageCapacity", "room", "default", storageClassName="standard")
    room |= {"capacity": "10Gi", "nodeTopology": {"matchLabels": {key: NAME}}}

    objects = [storage_class(), driver, room, claim("c", size), pod("p", claims=["c"])]

    assert on_the_copy(*objects, labels={key: NAME}) == landed


def daemon(name, cpu="1", phase="Running", **spec):
    made = with_metadata(running(name, NAME, cpu, **spec), **owned_by("DaemonSet", "agent"))
    if phase == "Pending":
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [made["spec"].pop("nodeName")]}]}
        made["spec"]["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    return made | {"status": {"phase": phase}}


DAEMONS = {
    "running": ([daemon("a")], 3),
    "pending": ([daemon("a", phase="Pending")], 3),
    "evicted": ([daemon("a", phase="Failed")], 3),
    "twice, during a surge": ([daemon("a"), daemon("b")], 3),
    "too large for any": ([daemon("a", "5", "Pending")], 4),
    "for that host alone": ([daemon("a", nodeSelector={HOSTNAME: NAME})], 4),
}


@pytest.mark.parametrize(("daemons", "cores_left"), DAEMONS.values(), ids=list(DAEMONS))
def test_it_runs_each_daemon_of_the_original_once(daemons, cores_left):
    landed = on_the_copy(*(pod(f"p{number}", "1") for number in range(4)), *daemons)

    assert sum(name.startswith("p") for name in landed) == cores_left
