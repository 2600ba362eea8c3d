"""The busy benchmark's stream can be played, and its audit tells a sound outcome from one that is not."""

import pytest

import moorage
from benchmarks.busy import stream
from benchmarks.busy.cluster import generate, has_disk
from benchmarks.busy.measure import audit_stream
from benchmarks.workloads import ZONE


def name(obj):
    return obj["metadata"]["name"]


def event(verb, obj):
    return {"type": verb, "object": obj}


@pytest.fixture(scope="module")
def played():
    """The cluster, its stream, and where each pod is at the end. Patches are left out, since none moves a pod."""
    cluster = generate(100, 500)
    workload, changes = cluster.workload, stream.generate(cluster)
    pods = {name(pod): pod for pod in (*workload.running, *workload.hopeless)}
    hosts = {key: pod["spec"].get("nodeName") for key, pod in pods.items()}
    victims = []

    def batches():
        yield [event("ADDED", each) for each in (*workload.nodes, *workload.others, *pods.values())]
        for change in changes:
            if change.verb == "create":
                yield [event("ADDED", change.target)]
            elif change.verb == "delete":
                hosts.pop(name(change.target), None)
                yield [event("DELETED", change.target)]
            while victims:
                del hosts[victim := victims.pop()]
                yield [event("DELETED", pods[victim])]

    for decided in moorage.replay(batches()):
        hosts.update({pod.name: pod.node for pod in decided})
        victims += [key.partition("/")[2] for pod in decided for key in pod.victims]
    return cluster, changes, hosts


def test_every_arrival_finds_a_node_and_some_must_preempt(played):
    cluster, changes, hosts = played
    assert all(hosts[name(change.target)] for change in changes if change.is_arrival)
    assert audit_stream(cluster, changes, hosts) > 0


def test_a_waiting_pod_that_was_placed_fails_the_audit(played):
    cluster, changes, hosts = played
    wrong = hosts | {name(cluster.workload.hopeless[0]): name(cluster.workload.nodes[0])}
    with pytest.raises(SystemExit, match="fits nowhere"):
        audit_stream(cluster, changes, wrong)


def test_a_needless_victim_fails_the_audit(played):
    cluster, changes, hosts = played
    with pytest.raises(SystemExit, match="a filler would have done"):
        audit_stream(cluster, changes, {pod: host for pod, host in hosts.items() if not pod.startswith("serving")})


def test_a_pod_away_from_its_disk_fails_the_audit(played):
    cluster, changes, hosts = played
    zones = {
        name(node): node["metadata"]["labels"][ZONE]
        for node in cluster.workload.nodes
        if not node["spec"].get("taints")
    }
    pod = next(name(pod) for pod in cluster.workload.running if has_disk(pod) and name(pod) in hosts)
    elsewhere = next(node for node, zone in zones.items() if zone != zones[hosts[pod]])
    with pytest.raises(SystemExit, match="disk's zone"):
        audit_stream(cluster, changes, hosts | {pod: elsewhere})
