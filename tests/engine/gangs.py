"""Gangs, and nodes for them, as dicts."""

from moorage.api.gangs import lws, volcano
from moorage.api.topology import RACK
from moorage.engine.actions import Bind
from tests.support import builders as b


def racked(name, cpu="4", rack="r1", zone="a", labels=None, **fields):
    return b.node(name, cpu, zone=zone, labels={RACK: rack, **(labels or {})}, **fields)


def within(tier, mode="hard"):
    return {"mode": mode, "highestTierAllowed": tier}


def pod_group(name, minimum, **spec):
    return b.document(volcano.PodGroup.api_version, "PodGroup", name, "default", spec={"minMember": minimum, **spec})


def subgroups(size, tier, at_least=0):
    """A PodGroup's policy: pods with the same label `part` form a subgroup."""
    policy = {"name": "part", "subGroupSize": size, "matchLabelKeys": ["part"], "minSubGroups": at_least}
    return [{**policy, "networkTopology": within(tier)}]


def member(group, rank, cpu="4", memory=None, **fields):
    name = f"{group}-{rank}"
    return b.with_metadata(b.pod(name, cpu, memory, **fields), uid=name, annotations={volcano.GROUP_NAME: group})


def gang(name, size, cpu="4", *, minimum=None, topology=None, **fields):
    """A PodGroup, and then its members."""
    group = pod_group(name, minimum or size, networkTopology=topology)
    return [group, *(member(name, rank, cpu, **fields) for rank in range(size))]


def leader_worker_set(name, size, cpu="4", **spec):
    templates = {"size": size, "workerTemplate": {"spec": b.pod_spec(cpu)}}
    spec = {"leaderWorkerTemplate": templates, "startupPolicy": "LeaderReady", **spec}
    return b.document(lws.LeaderWorkerSet.api_version, "LeaderWorkerSet", name, "default", spec=spec)


def lws_pod(name, worker, cpu="4", **fields):
    """Of the set's first group."""
    labels = {lws.NAME: name, lws.GROUP_INDEX: "0", lws.WORKER_INDEX: str(worker)}
    pod_name = f"{name}-0-{worker}" if worker else f"{name}-0"
    return b.with_metadata(b.pod(pod_name, cpu, labels=labels, **fields), uid=pod_name)


def nodes(count, rack="r1"):
    return [racked(f"{rack}-n{number}", rack=rack) for number in range(count)]


def occupants(count):
    return [b.running(f"old-{number}", f"r1-n{number}", "4") for number in range(count)]


def bindings(actions):
    return {each.binding.pod.name: each.binding for each in actions if isinstance(each, Bind)}


def bound(document, binding):
    """The pod as the API server shows it after the binding."""
    annotations = {**document["metadata"].get("annotations", {}), **binding.annotations}
    return b.with_metadata(b.with_spec(document, nodeName=binding.node), annotations=annotations)


def held_nodes(driver):
    return sorted(driver.engine.cluster.holds)
