"""KAI's fractions and Volcano's and HAMi's vGPUs, counted card by card."""

import json
import random
from collections import Counter
from fractions import Fraction

import pytest

import moorage
from moorage.config.settings import load_settings
from moorage.engine.engine import Engine
from moorage.planning.network import network_of
from moorage.planning.snapshot import snapshot
from moorage.planning.world import configured_world
from tests.support.builders import deployment, document, node, pod, running, typed, with_metadata, with_spec
from tests.support.gpu_shares import (
    GPU,
    HAMI_REGISTER,
    annotated,
    fraction,
    gpu_node,
    hami,
    hami_node,
    kai,
    on_group,
    outcome,
    reservation,
    volcano,
    volcano_node,
    whole,
)
from tests.support.questions import explained, placements, planned
from tests.support.seeds import seeds


@pytest.mark.parametrize(
    ("cluster", "pods", "expected"),
    [
        pytest.param([node("n")], [fraction(0.5)], "n", id="no GPU"),
        pytest.param([gpu_node(2)], [fraction(0.6)] * 3 + [fraction(0.4)] * 3, "yynyyn", id="card by card"),
        pytest.param([gpu_node(1, memory=None)], [fraction(0.1)] * 11, "y" * 10 + "n", id="tenths without a label"),
        pytest.param([gpu_node(1)], [kai(memory="8150"), fraction(0.5), kai(memory="1")], "yyn", id="memory"),
        pytest.param([gpu_node(1)], [kai(memory="16384"), kai(memory="16300")], "ny", id="in hundreds of MiB"),
        pytest.param([gpu_node(1, memory=str(2**34))], [kai(memory="9000")] * 2, "yn", id="a label in bytes"),
        pytest.param([gpu_node(1, memory=None)], [kai(memory="2000")], "n", id="memory without a label"),
        pytest.param([gpu_node(2)], [kai(fraction="0.1", fraction_num_devices=n) for n in "32"], "ny", id="several"),
        pytest.param([gpu_node(2)], [fraction(0.1), whole(2), whole(), fraction(0.9), whole()], "ynyyn", id="whole"),
        pytest.param([gpu_node(2), running("r", "n", resources={GPU: 2})], [fraction(0.1)], "n", id="whole, running"),
        pytest.param(
            [gpu_node(2), on_group(fraction(0.3, "a"), "x"), on_group(fraction(0.3, "b"), "y")],
            [whole(), fraction(0.8), fraction(0.7)],
            "nny",
            id="groups are cards",
        ),
        pytest.param(
            [gpu_node(2), reservation("x"), on_group(fraction(0.3, "a"), "x"), on_group(fraction(0.3, "b"), "x")],
            [whole(), fraction(0.5), fraction(0.4)],
            "yny",
            id="a reservation pod is not counted again",
        ),
        pytest.param(
            [gpu_node(2), on_group(with_metadata(kai(fraction="0.6", fraction_num_devices="2"), name="a"), "x", "y")],
            [fraction(0.5), fraction(0.4)],
            "ny",
            id="several groups",
        ),
        pytest.param(
            [gpu_node(1), reservation("x"), on_group(pod("a"), "x")], [whole()], "n", id="annotations were dropped"
        ),
        pytest.param(
            [gpu_node(1), fraction(0.6, "a", nodeName="n")], [fraction(0.5), fraction(0.4)], "ny", id="no group"
        ),
        pytest.param([hami_node(16000)], [fraction(0.5)], "n", id="not on vGPUs"),
    ],
)
def test_fractions(cluster, pods, expected):
    assert outcome(cluster, pods) == expected


_PROJECTS = [
    pytest.param(volcano_node, volcano, "volcano.sh/vgpu-ids-new", id="Volcano"),
    pytest.param(hami_node, hami, "hami.io/vgpu-devices-allocated", id="HAMi"),
]


@pytest.mark.parametrize(("make_node", "ask", "record"), _PROJECTS)
class TestVGPUs:
    @pytest.mark.parametrize(
        ("cards", "asks", "expected"),
        [
            pytest.param([800, 800], [{"memory": 1200}], "n", id="larger than a card"),
            pytest.param([800, 800], [{"memory": 500}] * 3, "yyn", id="memory"),
            pytest.param([800, 800], [{"n": 3, "memory": 1}, {"n": 2, "memory": 800}], "ny", id="each on its own card"),
            pytest.param([800], [{"memory": 1}, {}], "yn", id="all memory by default"),
            pytest.param(
                [800, 200], [{"n": 2, "percent": 50}, *[{"memory": m} for m in (400, 101, 100)]], "yyny", id="%"
            ),
            pytest.param([800], [{"memory": 1, "cores": c} for c in (60, 50, 40)], "yny", id="cores"),
            pytest.param([800], [{"memory": 1, "cores": c} for c in (0, 100)], "yn", id="all cores are exclusive"),
            pytest.param([800], [{"memory": 1, "cores": c} for c in (0, 50, 50, 0)], "yyyn", id="no cores left"),
        ],
    )
    def test_amounts(self, make_node, ask, record, cards, asks, expected):
        assert outcome([make_node(*cards)], [pod("p", resources=ask(**each)) for each in asks]) == expected

    def test_slots(self, make_node, ask, record):
        assert outcome([make_node(800, slots=2)], [pod("p", resources=ask(memory=1))] * 3) == "yyn"

    @pytest.mark.parametrize(("key", "types"), [("use", "t4, b100"), ("nouse", "A100")])
    def test_types(self, make_node, ask, record, key, types):
        picky = annotated(pod("p", resources=ask(memory=500)), {f"nvidia.com/{key}-gputype": types})
        assert outcome([make_node(800, 800)], [picky] * 2) == "yn"

    def test_containers_add_up(self, make_node, ask, record):
        one = pod("p", resources=ask(memory=300))
        two = with_spec(one, containers=[one["spec"]["containers"][0] | {"name": name} for name in "ab"])
        assert outcome([make_node(800, 250)], [two, one]) == "yn"

    def test_running_pods_are_where_their_record_says(self, make_node, ask, record):
        asked = ask(memory=300)
        there = [annotated(running(n, "n", resources=asked), {record: f"GPU-{n},NVIDIA,300,0:;"}) for n in "01"]
        assert outcome([make_node(800, 800), *there], [pod("p", resources=ask(memory=m)) for m in (501, 500)]) == "ny"

    def test_preempts_only_on_one_card(self, make_node, ask, record):
        there = [
            annotated(running(name, "n", resources=ask(memory=400), priority=rank), {record: f"GPU-{at},NVIDIA,400,0:"})
            for name, at, rank in (("a", 0, 1), ("b", 0, 9), ("c", 1, 2), ("d", 1, 2))
        ]
        urgent = pod("p", resources=ask(memory=800), priorityClassName="high")
        high = document("scheduling.k8s.io/v1", "PriorityClass", "high", value=5)
        made = planned([make_node(800, 800), high, *there, urgent])["p"]
        assert (made.node, sorted(made.victims)) == ("n", ["default/c", "default/d"])

    def test_a_snapshot_keeps_cards_and_records(self, make_node, ask, record):
        there = annotated(running("r", "n", resources=ask(memory=400)), {record: "GPU-1,NVIDIA,400,0:"})
        cluster = snapshot(moorage.load(objects=[make_node(800, 800), there])._manifests)["items"]
        many = deployment("d", 9, resources=ask(memory=500))
        assert [each.devices[0][-5:] for each in planned([*cluster, many]).values() if each.node] == ["GPU-0"]

    def test_added_nodes_have_cards(self, make_node, ask, record):
        objects = [make_node(800), deployment("d", 3, resources=ask(memory=500))]
        assert Counter(placements(objects, add_nodes={"n": 2}).values()) == dict.fromkeys(
            ["n", "n-new-0", "n-new-1"], 1
        )

    def test_explain_gives_figures(self, make_node, ask, record):
        there = annotated(running("r", "n", resources=ask(memory=500)), {record: "GPU-0,NVIDIA,500,0:"})
        (verdict,) = explained([make_node(800, 100), there, pod("p", resources=ask(memory=400))]).nearest
        assert "at most 300Mi memory left" in str(verdict)


def _with_init(made, resources):
    init = pod("", resources=resources)["spec"]["containers"][0] | {"name": "init"}
    return with_spec(made, initContainers=[init])


_SMALL = pod("p", resources=hami(memory=100))


@pytest.mark.parametrize(
    ("cluster", "pods", "expected"),
    [
        pytest.param([hami_node(800, 800)], [_SMALL, whole(), whole(), _SMALL], "yyny", id="plain pods take cards"),
        pytest.param([hami_node(800), gpu_node(1, "m")], [_SMALL, whole(), whole()], "yyn", id="or go elsewhere"),
        pytest.param([hami_node(800), running("r", "n", resources={GPU: 1})], [_SMALL], "n", id="a running one"),
        pytest.param([volcano_node(800, more={GPU: 1})], [whole(), pod("p", resources=volcano(memory=1))], "yn"),
        pytest.param([volcano_node(800)], [whole()], "n", id="Volcano's cards are not nvidia.com/gpu"),
        pytest.param([gpu_node(1)], [_SMALL], "n", id="no register"),
        pytest.param([gpu_node(1)], [annotated(whole(), {"nvidia.com/use-gputype": "T4"})], "y", id="no HAMi"),
        pytest.param([hami_node(800)], [annotated(whole(), {"nvidia.com/use-gputype": "T4"})], "n", id="a plain type"),
        pytest.param([hami_node(800)], [pod("p", resources={"nvidia.com/gpumem": 500})] * 2, "yn", id="one by default"),
        pytest.param([hami_node(800, health=False)], [_SMALL], "n", id="unhealthy"),
        pytest.param([hami_node(800, mode="mig")], [_SMALL], "n", id="MIG"),
        pytest.param([annotated(hami_node(800), {"hami.io/device-cordon": "GPU-0"})], [_SMALL], "n", id="cordoned"),
        pytest.param([hami_node(150, 800)], [annotated(_SMALL, {"nvidia.com/use-gpuuuid": "GPU-0"})] * 2, "yn"),
        pytest.param(
            [hami_node(800, 800, 800)],
            [annotated(pod("p", resources=hami(n=n, memory=1)), {"nvidia.com/numa-bind": "true"}) for n in (3, 2)],
            "ny",
            id="NUMA",
        ),
        pytest.param(
            [annotated(hami_node(800), {HAMI_REGISTER: "GPU-0,10,150,100,NVIDIA-T4,0,true:"})],
            [_SMALL] * 2,
            "yn",
            id="the older register",
        ),
        pytest.param([hami_node(800)], [_with_init(_SMALL, hami(memory=800)), _SMALL], "yn", id="an init's peak"),
        pytest.param([hami_node(800)], [_with_init(_SMALL, {GPU: 1}), _SMALL], "yn", id="an init's whole card"),
        pytest.param([hami_node(800)], [_with_init(whole(), {GPU: 1})], "y", id="an init's whole card is reused"),
        pytest.param(
            [
                hami_node(800),
                annotated(
                    _with_init(running("r", "n", resources=hami(memory=300)), hami(memory=700)),
                    {"hami.io/vgpu-devices-allocated": "GPU-0,NVIDIA,700,0:;GPU-0,NVIDIA,300,0:;"},
                ),
            ],
            [_SMALL] * 2,
            "yn",
            id="a recorded init's peak",
        ),
    ],
)
def test_cards_and_whole_gpus(cluster, pods, expected):
    assert outcome(cluster, pods) == expected


def test_claims_never_get_a_shared_card():
    everything = document("resource.k8s.io/v1", "DeviceClass", "any", spec={})
    wanted = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "any"}}]}}
    claim = document("resource.k8s.io/v1", "ResourceClaim", "c", "default", spec=wanted)
    claimant = pod("p", resourceClaims=[{"name": "c", "resourceClaimName": "c"}])
    assert outcome([hami_node(800), everything, claim], [claimant, _SMALL]) == "ny"


def test_a_whole_gpu_pod_evicts_the_fractions_on_a_card():
    there = [on_group(fraction(0.2, name), group) for name, group in ("ax", "bx", "cy")]
    urgent = whole(priorityClassName="system-cluster-critical")
    assert planned([gpu_node(2), reservation("x"), reservation("y"), *there, urgent])["p"].victims == ["default/c"]


@pytest.mark.parametrize(
    ("made", "words"),
    [
        *[(fraction(text), "gpu-fraction: it must be a number") for text in ("1", "0", "half", "nan", "1e-999")],
        (kai(memory="2Gi"), "gpu-memory: it must be a whole number of MiB"),
        (kai(memory="1", fraction="0.5"), "cannot be given with gpu-fraction"),
        (kai(fraction_num_devices="2"), "it needs gpu-fraction or gpu-memory"),
        (fraction(0.5, resources={GPU: 1}), "cannot be given with a limit of nvidia.com/gpu"),
        (pod("p", resources=hami(percent=101)), "gpumem-percentage above 100"),
        (pod("p", resources=hami(memory=1) | volcano()), "both Volcano and HAMi"),
    ],
)
def test_a_request_that_makes_no_sense_says_why(made, words):
    assert words in planned([gpu_node(8), made])["p"].message


@pytest.mark.parametrize("text", ["GPU-0,10", "GPU-0,10,-1,100,T4,0,true:", '[{"id": 3}]', "[" * 9999])
def test_an_unreadable_register_is_named_and_takes_nothing(text):
    objects = [annotated(hami_node(800), {HAMI_REGISTER: text}), whole()]
    assert placements(objects) == {"p": None}
    (warning,) = moorage.plan(moorage.load(objects=objects)).warnings
    assert f"Node n: the annotation {HAMI_REGISTER} is unreadable" in warning


@pytest.mark.parametrize(
    ("made", "project"),
    [(fraction(0.5), "KAI"), (pod("p", resources=volcano()), "Volcano"), (_SMALL, "HAMi"), (whole(), None)],
)
def test_live_a_share_stays_pending_and_says_why(made, project):
    objects = [volcano_node(800, more={GPU: 1}), with_metadata(made, uid="p")]
    (decided,) = next(moorage.replay([[{"type": "ADDED", "object": each} for each in objects]]))
    assert decided.node == (None if project else "n")
    assert not project or f"only {project}'s own scheduler" in decided.message


@pytest.mark.parametrize(
    ("extender", "is_asked"),
    [
        ({"bindVerb": "bind", "managedResources": [{"name": GPU, "ignoredByScheduler": True}]}, True),
        ({"bindVerb": "bind", "managedResources": [{"name": "example.com/fpga"}]}, False),
        ({}, False),
    ],
)
def test_live_hamis_extender_is_left_to_judge_its_pods(extender, is_asked, tmp_path):
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    extenders = [{"urlPrefix": "http://hami.invalid", "filterVerb": "filter", **extender}]
    (path := tmp_path / "config.json").write_text(json.dumps({**header, "extenders": extenders}))
    engine = Engine(load_settings(path, None, ())[0], live=True)
    engine.cluster.apply(typed(hami_node(800)))
    judge = engine.profile_for("default-scheduler").judge(engine.cluster.track(typed(_SMALL)))
    assert judge.passes(0) == is_asked


def test_the_reasons_speak_of_gpus():
    plan = planned([gpu_node(1), fraction(0.6, "a"), fraction(0.6, "b"), whole(1, "c")])
    assert "1 node(s) had no GPU with room for the share" in plan["b"].message
    assert "1 node(s) had too few unshared GPUs" in plan["c"].message


@pytest.mark.parametrize("seed", seeds(12))
def test_no_card_is_overfilled_and_no_pod_waits_beside_room(seed):
    rng = random.Random(seed)
    gpus = {f"n{number}": rng.randint(0, 3) for number in range(3)}
    sizes = {f"p{number}": Fraction(rng.choice([1, 2, 3, 5, 7, 10, 10]), 10) for number in range(14)}
    pods = [whole(1, name) if size == 1 else fraction(float(size), name) for name, size in sizes.items()]
    plan = planned([*(gpu_node(count, name) for name, count in gpus.items()), *pods])
    used = {f"kai.scheduler/{name}/gpu-{at}": Fraction(0) for name, count in gpus.items() for at in range(count)}
    for name, each in plan.items():
        if each.node:
            (card,) = each.devices
            assert f"/{each.node}/" in card
            used[card] += sizes[name]
    assert all(each <= 1 for each in used.values())
    assert all(held + sizes[name] > 1 for name, each in plan.items() if not each.node for held in used.values())


def test_the_limit_of_a_claim_does_not_hold_for_cards():
    assert outcome([gpu_node(64)], [fraction(0.5), whole(40), whole(24), whole(23)]) == "yyny"
    assert outcome([gpu_node(64), running("r", "n", resources={GPU: 62})], [fraction(0.6)] * 3) == "yyn"
    assert outcome([gpu_node(40)], [kai(fraction="0.5", fraction_num_devices=n) for n in ("9" * 18, "40")]) == "ny"


@pytest.mark.parametrize("text", [" 0.5", "0_5e-1", "\u0660.\u0665"])
def test_a_fraction_is_a_number_as_go_reads_it(text):
    assert "KAI refuses" in planned([gpu_node(1), fraction(text)])["p"].message


def test_a_reservation_pod_is_neither_harmed_nor_copied():
    objects = moorage.load(objects=[gpu_node(1), reservation("x"), on_group(fraction(0.5, "a"), "x")])
    harmed = moorage.plan(objects, drain=["n"]).disruption.harmed
    assert [each.name for each in harmed] == ["a"]
    assert not moorage.plan(objects, add_nodes={"n": 1}).pods


def test_a_running_pod_holds_its_cards_even_if_it_would_be_refused_now():
    greedy = running("r", "n", resources=hami(percent=150))
    greedy = annotated(greedy, {"hami.io/vgpu-devices-allocated": "GPU-0,NVIDIA,600,0:;"})
    assert outcome([hami_node(1000, 1000), greedy], [pod("p", resources=hami(memory=600))] * 2) == "yn"
    assert outcome([gpu_node(2), reservation("x"), on_group(fraction(1, "r"), "x")], [fraction(0.6)] * 2) == "yn"


def spread(group, made=None):
    annotations = {"volcano.sh/vgpu-podgroup-policy": "spread", "scheduling.volcano.sh/group-name": group}
    return annotated(made or pod("p", resources=volcano(memory=100)), annotations)


def test_a_spread_group_has_one_pod_on_each_card():
    cards, groups = volcano_node(1000, 1000), "abcde"
    made = [document("scheduling.volcano.sh/v1beta1", "PodGroup", each, "default", spec={}) for each in groups]
    assert outcome([cards, *made], [spread(each) for each in groups for _ in range(3)]) == "yyn" * 5
    record = {"volcano.sh/vgpu-ids-new": "GPU-0,NVIDIA,100,0:;"}
    two = [spread("a", annotated(running(name, "n", resources=volcano(memory=100)), record)) for name in "rs"]
    others = [pod("p", resources=volcano(memory=800))] * 3
    assert outcome([cards, *made, *two], [spread("a"), spread("a"), *others]) == "ynyyn"


@pytest.mark.parametrize("preset", ["default", "pack"])
def test_a_deployments_pods_are_one_spread_group(preset):
    workload = deployment("d", 3)
    template = workload["spec"]["template"]
    template["spec"] = pod("p", resources=volcano(memory=100))["spec"]
    template["metadata"]["annotations"] = {"volcano.sh/vgpu-podgroup-policy": "spread"}
    pods = planned([volcano_node(1000, 1000), workload], preset=preset).values()
    assert sorted(name[-5:] for each in pods for name in each.devices) == ["GPU-0", "GPU-1"]


def test_a_waiting_gang_names_its_shares():
    group = document("scheduling.volcano.sh/v1beta1", "PodGroup", "g", "default", spec={"minMember": 3})
    pods = [annotated(fraction(0.6, name), {"scheduling.k8s.io/group-name": "g"}) for name in "pqr"]
    assert "3 pods of a GPU share; the cluster has room for 2" in planned([gpu_node(2), group, *pods])["p"].message


@pytest.mark.parametrize(
    ("member", "needs"),
    [
        (fraction(0.5), {"gpu-fraction": "0.5"}),
        (kai(memory="2000", fraction_num_devices="2"), {"gpu-memory": "2000", "gpu-fraction-num-devices": "2"}),
        (pod("p", resources=hami(memory=3000, cores=20)), hami(n="1", memory="3000", cores="20")),
        (pod("p", resources=volcano(percent=30)), volcano(n="1", percent="30")),
        (pod("p", resources=volcano(memory=3000)), volcano(n="1", memory="3000")),
    ],
)
def test_an_explained_gang_has_its_shares_as_they_are_written(member, needs):
    nodes = [gpu_node(2), hami_node(16000, name="h"), volcano_node(16000, name="v")]
    group = document("scheduling.volcano.sh/v1beta1", "PodGroup", "g", "default", spec={"minMember": 2})
    pods = [annotated(with_metadata(member, name=name), {"scheduling.k8s.io/group-name": "g"}) for name in "pq"]

    [gang] = moorage.explain(moorage.load(objects=[*nodes, group, *pods]), "p").gangs

    assert [(shape.pods, shape.needs) for shape in gang.shapes] == [(2, needs)]


@pytest.mark.parametrize(
    ("others", "free", "total"),
    [
        pytest.param([], 2, 2, id="idle"),
        pytest.param([running(name, "n", resources=hami(memory=100)) for name in "abc"], 1, 2, id="one card is shared"),
        pytest.param([running("a", "n", resources={GPU: 2})], 0, 2, id="both are taken whole"),
        pytest.param([gpu_node(8, "plain")], 10, 10, id="beside a plain node"),
    ],
)
def test_the_topology_counts_hamis_cards_and_not_their_slots(others, free, total):
    root = network_of(configured_world(moorage.load(objects=[hami_node(16000, 16000), *others]))).cluster

    assert (root.free[GPU], root.allocatable[GPU]) == (free, total)
