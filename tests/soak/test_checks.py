"""Each check of the soak passes on what is sound, and names what is not."""

import pytest

from benchmarks.soak import checks, marks, probe
from benchmarks.soak.history import History
from benchmarks.soak.witness import Witness
from moorage.api.config.presets import preset_configuration
from moorage.engine.engine import Engine
from moorage.engine.events import Upserted
from moorage.plugins.registry import Settings
from tests.support import builders, live_queues
from tests.support.builders import node, typed, with_metadata
from tests.support.cluster import wait_until

NODES = [node(name, "2", labels={marks.RACK: name[0]}) for name in ("a0", "a1", "b0")]


def pod(name, cpu="1", app="app", **spec):
    return with_metadata(builders.pod(name, cpu, labels={"app": app}, **spec), uid=name)


def gang(size, cpu="2", **spec):
    annotations = {marks.VOLCANO_GROUP: "g", marks.GANG_SIZE: str(size)}
    return [with_metadata(pod(f"g-{rank}", cpu, **spec), annotations=annotations) for rank in range(size)]


def queued(name, **spec):
    return with_metadata(pod(name, **spec), annotations={marks.QUOTA: "1", marks.CEILINGS: '{"q": 1}'})


def engine_with(*objects):
    engine = Engine(Settings(preset_configuration("default")))
    for each in objects:
        engine.handle(Upserted(typed(each)))
    return engine


def test_noise_and_one_burst_are_no_growth():
    assert checks.growth([{"dict": count} for count in (900, 500, 700, 600, 800, 500, 700, 5000, 900)]) == []


def test_a_steady_rise_of_the_resident_size_is_growth():
    [complaint] = checks.growth([{probe.RESIDENT: 80_000 + 1500 * step} for step in range(9)])
    assert "resident KiB, from at most 83000 to 90500" in complaint


def test_a_leak_is_named_by_its_type_and_by_what_holds_it():
    engine, samples = engine_with(), []
    for step in range(3):
        for number in range(40):
            engine.handle(Upserted(typed(pod(f"p-{step}-{number}"))))
        samples.append(probe.census(engine))
    complaints = checks.growth(samples)
    assert "memory grows: PodRecord, from at most 40 to 120" in complaints
    assert "memory grows: entries of PodCache.pods, from at most 40 to 120" in complaints


ON_B, CLAIMING = {"nodeSelector": {marks.RACK: "b"}}, {"resourceClaims": [{"name": "gpu"}]}
WAITING = {
    "a pod that fits": ([pod("p")], ["pod default/p"]),
    "a pod that is too large": ([pod("p", "2001m")], []),
    "a pod whose nodes are full": ([pod("p", nodeSelector={marks.RACK: "b"}), pod("q", "2", nodeName="b0")], []),
    "a pod within its quota": ([queued("p")], ["pod default/p"]),
    "a pod beyond its quota": ([queued("p"), queued("q", nodeName="b0")], []),
    "a pod whose node has its device free": ([pod("p", **ON_B, **CLAIMING)], ["pod default/p"]),
    "a pod whose device is taken": ([pod("p", **ON_B, **CLAIMING), pod("q", nodeName="b0", **CLAIMING)], []),
    "a gang that fits in a rack": (gang(2), ["gang default/g"]),
    "a gang that fits only across racks": (gang(3), []),
    "a gang that lacks a member": (gang(2)[:1], []),
    "a gang in part, with room in its rack": ([gang(2)[0], gang(2, nodeName="a0")[1]], ["gang default/g"]),
    "a gang in part, with room elsewhere": ([gang(2)[0], gang(2, nodeName="b0")[1]], []),
}


@pytest.mark.parametrize(("pods", "named"), WAITING.values(), ids=list(WAITING))
def test_what_fits_must_be_bound(pods, named):
    assert checks.left_waiting(checks.Listing(NODES, pods)) == [f"{each} fits, and is not bound" for each in named]


@pytest.mark.parametrize(("zone", "user", "fits"), [("east", "", True), ("west", "", False), ("east", "n", False)])
def test_a_pod_must_be_bound_if_a_free_volume_reaches_a_node(zone, user, fits):
    name = f"{marks.STATIC}disks"
    pods = [pod("p", claims=["data"]), pod("q", claims=["data"], nodeName=user)][: 1 + bool(user)]
    storage = [builders.claim("data", "1Gi", name)], [builders.volume("disk", "1Gi", name, zone=zone)]
    assert bool(checks.left_waiting(checks.Listing([node("n", zone="east")], pods, (), *storage))) == fits


def parts_that_differ(engine, nodes, pods):
    complaints = checks.differences(probe.cache_of(engine), checks.expected_cache(nodes, pods))
    return {each.partition(":")[0] for each in complaints}


def test_a_cache_must_equal_the_listing():
    bound, members = pod("bound", nodeName="a0"), gang(2)
    engine = engine_with(*NODES, bound, *members)
    assert parts_that_differ(engine, NODES, [bound, *members]) == set()
    assert parts_that_differ(engine, NODES, [pod("bound", "2", nodeName="a0"), *members]) == {"requested"}
    assert parts_that_differ(engine, NODES, [pod("bound", nodeName="a1"), *members]) == {"pods", "requested"}
    assert parts_that_differ(engine, [], []) == {"nodes", "pods", "requested", "gangs", "queued"}


def test_no_pod_may_stay_assumed_or_nominated():
    waiting = pod("waiting")
    engine = engine_with(*NODES, waiting | {"status": {"nominatedNodeName": "a0"}})
    assert parts_that_differ(engine, NODES, [waiting]) == {"holds"}
    engine.step(0)
    assert parts_that_differ(engine, NODES, [waiting]) == {"assumed", "pods", "requested"}


@pytest.mark.cluster
@pytest.mark.slow
def test_a_moment_of_overfilling_is_seen(own_cluster):
    cluster = own_cluster
    live_queues.install(cluster)
    witness, history = Witness(cluster), History({"a0": NODES[0]})
    for name, cpu in (("fills", "2"), ("overfills", "1m")):
        cluster.create(pod(name, cpu))
    witness.start()
    try:
        wait_until(lambda: len(witness.pods) == 2)
        for name in ("fills", "overfills"):
            binding = {"metadata": {"name": name}, "target": {"name": "a0"}}
            cluster.call("POST", f"{cluster.path('Pod', name)}/binding", binding)
        cluster.delete("Pod", "overfills")
        wait_until(lambda: len(witness.pods) == 1)
    finally:
        assert witness.stop() == []
    history.play(witness.take(everything=True))
    assert history.seen["pods bound"] == 2
    assert history.complaints == {"node a0 is overfilled with cpu"}
