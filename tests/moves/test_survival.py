"""What `moves --shrink --survive` promises, held against `resilience` on the cluster that it leaves."""

from random import Random

import pytest

from moorage.api.gangs.volcano import GROUP_NAME
from moorage.planning.plan import answer_on
from moorage.planning.resilience import resilience
from moorage.planning.shrinking import moves_to_shrink
from tests.engine import gangs as g
from tests.moves.test_command import owned, question
from tests.support import builders as b
from tests.support.questions import placements
from tests.support.seeds import seeds


def stranded(objects, level):
    asked = question(*objects)
    losses = resilience(asked, answer_on(asked, asked.source._manifests.objects), [level]).losses
    return {pod.name for loss in losses for pod in loss.stranded}


def after(objects, result):
    targets = {move.name: move.target for move in result.moves}
    left = [each for each in objects if each["metadata"]["name"] not in result.emptied]
    return [
        b.with_spec(each, nodeName=targets[name])
        if each["kind"] == "Pod" and (name := each["metadata"]["name"]) in targets
        else each
        for each in left
    ]


def held_against_resilience(objects, *levels):
    result = moves_to_shrink(question(*objects), {}, levels)
    for level in levels:
        assert stranded(after(objects, result), level) <= stranded(objects, level)
    return result


def member(rank, node, cpu="4", gang="g"):
    return b.with_metadata(owned(f"{gang}-{rank}", node, cpu, app=gang), annotations={GROUP_NAME: gang})


def random_cluster(rng):
    """Two zones of two racks, about a third full, as the scheduler would leave it."""
    objects, pods = [b.storage_class()], []
    for rack in ("a1", "a2", "b1", "b2"):
        objects += (g.racked(f"{rack}-{n}", rng.choice("468"), rack, rack[0]) for n in range(2))
    for app in "pqrst"[: rng.randint(2, 5)]:
        kind, size, cpu = (
            rng.choice(["gang", "gang", "spread", "apart", "volume", ""]),
            rng.randint(2, 3),
            rng.choice("1123"),
        )
        if kind == "gang":
            tier = g.within(rng.choice([1, 1, 2]), rng.choice(["hard", "hard", "soft"]))
            objects.append(g.pod_group(app, size, networkTopology=tier))
        rule = b.spread(
            app, rng.choice([b.ZONE, b.HOSTNAME]), rng.choice([1, 2]), nodeTaintsPolicy=rng.choice(["Honor", "Ignore"])
        )
        for name in (f"{app}-{n}" for n in range(size)):
            spec = {
                "spread": {"topologySpreadConstraints": [rule]},
                "apart": {"affinity": b.repelled_by(b.term(app))},
                "volume": {"claims": [name]},
            }.get(kind, {})
            pods.append(member(name[2:], None, cpu, app) if kind == "gang" else owned(name, None, cpu, app, **spec))
            if kind == "volume":
                objects += b.claim(name, volume=name), b.volume(name, zone=rng.choice("ab"))
    hosts = placements([*objects, *({**each, "status": {}} for each in pods)])
    return objects + [b.with_spec(each, nodeName=node) for each in pods if (node := hosts[each["metadata"]["name"]])]


@pytest.mark.parametrize("seed", seeds(3))
def test_no_loss_strands_a_pod_that_it_would_not_strand_today(seed):
    rng = Random(seed)
    held_against_resilience(
        random_cluster(rng), *rng.choice([["node"], ["node"], ["rack"], ["zone"], ["node", "zone"]])
    )


def racks(**sizes):
    return [each for rack, size in sizes.items() for each in g.nodes(size, rack)]


def test_a_gang_keeps_a_spare_in_its_own_rack():
    gang = [g.pod_group("g", 2, networkTopology=g.within(1)), member(0, "r2-n0"), member(1, "r2-n1")]
    result = held_against_resilience([*racks(r1=1, r2=4), b.running("bare", "r1-n0"), *gang], "node")
    assert (len(result.emptied), result.moves) == (1, [])


def test_a_pod_that_no_zone_would_save_still_survives_its_node():
    nodes = [b.node(name, zone=name[0]) for name in ("a0", "a1", "a2", "b0")]
    result = held_against_resilience([*nodes, owned("p", "a0", nodeSelector={b.ZONE: "a"})], "node", "zone")
    assert (len(result.emptied), "b0" in result.emptied) == (2, True)


def test_a_spread_that_overlooks_lost_nodes_keeps_its_room():
    nodes = [b.node(name, zone=name[0]) for name in ("a0", "a1", "a2", "b0", "b1", "b2")]
    rules = [b.spread("web", nodeTaintsPolicy="Honor")]
    pods = [owned(f"p{node}", node, "4", "web", topologySpreadConstraints=rules) for node in ("a0", "b0")]
    result = held_against_resilience([*nodes, *pods], "zone")
    assert (len(result.emptied), result.moves, result.message) == (2, [], None)


def test_a_gang_is_not_moved_off_nodes_that_stay_as_spares():
    nodes = [b.node(name, cpu) for name, cpu in (("a", "2"), ("b", "2"), ("c", "4"))]
    nodes += (b.node(f"idle-{number}", "1") for number in range(40))  # Too many for every set of them to be tried.
    result = held_against_resilience([*nodes, g.pod_group("g", 2), member(0, "a", "2"), member(1, "b", "2")], "node")
    assert (len(result.emptied), result.moves) == (40, [])


def test_a_group_that_starts_again_whole_keeps_room_in_another_rack():
    workload = g.leader_worker_set("train", 2, networkTopology=g.within(1))
    objects = [*racks(r1=2, r2=2, r3=1), workload]
    result = moves_to_shrink(question(*objects), {}, ["node"])
    assert result.emptied == ["r3-n0"]
    assert not stranded(after(objects, result), "node")
