"""The fewest moves that make room, and that take pods off their nodes."""

from collections import deque
from itertools import product
from random import Random

import numpy as np
import pytest

from moorage.engine.events import Upserted
from moorage.moves.confirming import confirm
from moorage.moves.room import room_for
from moorage.moves.search import relocate
from tests.moves.test_rules import Stage, gang, owned
from tests.support import builders as b
from tests.support import gang_builders as g
from tests.support import nvidia
from tests.support.seeds import seeds


def nodes(**cpus):
    return [b.node(name, str(cpu), zone=name[0]) for name, cpu in cpus.items()]


def on_gpus(name, node, gpus):
    return owned(name, node, resources={b.GPU: gpus})


def started(pod, hour):
    return pod | {"status": pod["status"] | {"startTime": f"2026-01-01T{hour:02}:00:00Z"}}


def ask(running, *waiting, **options):
    stage = Stage(running)
    for each in waiting:
        stage.engine.handle(Upserted(b.typed(each)), 0)
    before = {key: pod.node for key, pod in stage.engine.pods.items()}
    answer = room_for(stage.scene, [pod for pod in stage.engine.pods.values() if not pod.node], **options)
    assert {key: pod.node for key, pod in stage.engine.pods.items()} == before
    assert confirm(stage.scene, answer.moves) is None
    return answer


def listed(answer):
    return [f"{move.pod.name}>{move.target}" for move in answer.moves]


ON_A = {"nodeSelector": {b.ZONE: "a"}}
POD_CASES = {
    "it fits already": ([*nodes(a=4), owned("p", "a")], b.pod("w", "3"), []),
    "a node is freed only in part": (
        [*nodes(a=8, b=3), owned("p", "a", "3"), owned("q", "a", "1"), owned("r", "a", "1")],
        b.pod("w", "6"),
        ["p>b"],
    ),
    "two small pods go where the large one cannot": (
        [*nodes(a=8, b=2, c=1), owned("p", "a", "3"), owned("q", "a", "2"), owned("r", "a", "1")],
        b.pod("w", "5"),
        ["q>b", "r>c"],
    ),
    "the least work is lost": (
        [*nodes(a=4, b=2), started(owned("old", "a", "2"), 1), started(owned("young", "a", "2"), 9)],
        b.pod("w", "2", **ON_A),
        ["young>b"],
    ),
    "a pod steps aside first": (
        [*nodes(a=4, b=3, c=1), owned("p", "a", "3"), owned("q", "b", "1")],
        b.pod("w", "4"),
        ["q>c", "p>b"],
    ),
    "two step aside, one for the other": (
        [*nodes(a=5, b=4, c=2, d=1), owned("p", "a", "4"), owned("q", "b", "2"), owned("r", "c", "1")],
        b.pod("w", "5"),
        ["r>d", "q>c", "p>b"],
    ),
    "a port is in the way": (
        [*nodes(a=4, b=4), owned("p", "a", host_port=80), owned("q", "a")],
        b.pod("w", "1", host_port=80, **ON_A),
        ["p>b"],
    ),
    "a pod on another node repels it": (
        [*nodes(a0=4, a1=1, b=1), owned("p", "a1")],
        b.pod("w", "4", affinity=b.repelled_by(b.term("p", b.ZONE))),
        ["p>b"],
    ),
    "a pod follows the one that it is drawn to": (
        [*nodes(a=4, b=3), owned("p", "a", "2", affinity=b.attracted_to(b.term("q"))), owned("q", "a", "1")],
        b.pod("w", "4"),
        ["q>b", "p>b"],
    ),
}


@pytest.mark.parametrize(("running", "waiting", "moves"), POD_CASES.values(), ids=POD_CASES)
def test_room_for_a_pod(running, waiting, moves):
    answer = ask(running, waiting)
    assert (answer.found, listed(answer)) == (True, moves)


@pytest.mark.parametrize(
    ("running", "message"),
    [
        ([*nodes(a=4, b=3), b.running("bare", "a", "1")], "no node would hold it"),
        ([*nodes(a=4, b=1), owned("p", "a", "2")], "no room elsewhere, such as default/p"),
    ],
)
def test_no_answer_is_proved_and_explained(running, message):
    answer = ask(running, b.pod("w", "4"))
    assert (answer.found, answer.optimal, listed(answer)) == (False, True, [])
    assert message in answer.message


def test_a_search_that_is_cut_short_claims_no_proof():
    running = [*nodes(a=20, **{f"b{n}": 3 for n in range(9)}), *(owned(f"p{n}", "a", "2") for n in range(10))]
    assert not ask(running, b.pod("w", "20"), steps=0).optimal


def test_a_gang_takes_the_rack_with_the_fewest_moves():
    running = [*g.racks({"a/r1": 2, "a/r2": 2}), *(on_gpus(f"p{n}", f"a-r1-{n % 2}", 1) for n in range(3))]
    running += [on_gpus(f"q{n}", f"a-r2-{n}", 4) for n in range(2)]
    answer = ask(running, g.pod_group(2, networkTopology=g.hard(1)), *g.members(2))
    assert (answer.emptied, answer.optimal, len(answer.moves)) == (["a-r2-0", "a-r2-1"], True, 2)
    assert sorted(node for _, node in answer.placements) == answer.emptied


def test_mixed_roles_share_nodes_with_those_who_stay():
    running = [*g.racks({"a/r1": 2, "a/r2": 1}), on_gpus("p", "a-r1-0", 1), on_gpus("q", "a-r1-1", 3)]
    running += [on_gpus("r", "a-r1-1", 2), on_gpus("s", "a-r2-0", 7)]
    small = g.marked_pod("g-small", 2, {"scheduling.k8s.io/group-name": "g"})
    answer = ask(running, g.pod_group(2, networkTopology=g.hard(1)), *g.members(1), small)
    assert ([move.pod.name for move in answer.moves], answer.optimal) == (["p"], True)


def test_a_gang_in_the_way_moves_whole_and_stays_in_one_rack():
    running = [*g.racks({"a/r1": 3, "a/r2": 2}), *gang("a-r1-0", "a-r1-1", gpus=8, networkTopology=g.hard(1))]
    answer = ask(running, g.pod_group(3, "w", networkTopology=g.hard(1)), *g.members(3, group="w"))
    assert sorted(move.target for move in answer.moves) == ["a-r2-0", "a-r2-1"]


def test_each_slice_gets_a_rack_of_its_own():
    running = g.racks({"a/r1": 3, "a/r2": 2, "a/r3": 1, "b/r4": 1})
    running += [on_gpus(f"p{n}", f"a-r2-{n}", 1) for n in range(2)]
    policy = [{"name": "pair", "subGroupSize": 2, "matchLabelKeys": ["pair"], "networkTopology": g.hard(1)}]
    policy[0]["labelSelector"] = {"matchExpressions": [{"key": "pair", "operator": "Exists"}]}
    pods = [b.with_metadata(each, labels={"pair": str(n // 2)}) for n, each in enumerate(g.members(4))]
    answer = ask(running, g.pod_group(4, subGroupPolicy=policy), *pods)
    assert answer.emptied == ["a-r2-0", "a-r2-1"]


def test_a_gang_that_runs_in_part_keeps_its_members_where_they_are():
    running = [*g.racks({"a/r1": 2, "a/r2": 3}), on_gpus("p", "a-r1-1", 2), on_gpus("q", "a-r1-1", 2)]
    running += [g.pod_group(2, networkTopology=g.hard(1)), gang("a-r1-0", gpus=4)[1]]
    answer = ask(running, g.members(2)[1])
    assert sorted(move.pod.name for move in answer.moves) == ["p", "q"]


def test_a_gang_that_keeps_apart_is_given_a_node_for_each_pod():
    running = [*g.racks({"a/r1": 2, "a/r2": 1}), on_gpus("p", "a-r1-1", 7)]
    pods = g.members(2, 2, affinity=b.repelled_by(b.term("g")))
    pods = [b.with_metadata(each, labels={"app": "g"}) for each in pods]
    answer = ask(running, g.pod_group(2, networkTopology=g.hard(1)), *pods)
    assert (listed(answer), answer.optimal) == (["p>a-r2-0"], True)


def test_a_gang_that_spreads_is_given_room_in_each_zone():
    running = [*g.racks({"a/r1": 7, "b/r2": 3}), *(on_gpus(f"p{n}", f"b-r2-{n}", 1) for n in range(3))]
    pods = g.members(6, topologySpreadConstraints=[b.spread("g")])
    answer = ask(running, g.pod_group(6), *(b.with_metadata(each, labels={"app": "g"}) for each in pods))
    assert answer.emptied == ["b-r2-0", "b-r2-1", "b-r2-2"]


def test_devices_are_freed_as_resources_are():
    def user(name, node, *indices):
        return nvidia.holding(owned(name, node, **nvidia.from_template()), *indices)

    running = [*nodes(a=8, b=8, c=8), *nvidia.classes(), nvidia.template(), nvidia.template("all", 3)]
    running += [*(nvidia.gpus(name, 3) for name in "abc"), *user("p", "a", 0), *user("q", "a", 1), owned("idle", "b")]
    running += [*user("r", "b", 2), *user("s", "c", 0), *user("t", "c", 1)]
    answer = ask(running, b.pod("w", "1", **nvidia.from_template("all")))
    assert [move.pod.name for move in answer.moves] == ["r"]


def test_a_full_cluster_frees_a_rack_through_many_chains():
    """Each pod of four GPUs must take the place of small ones, which alone fit in the gaps."""
    running = g.racks({"a/r1": 4, **{f"b/r{n}": 3 for n in range(2, 14)}})
    for number, node in enumerate(each["metadata"]["name"] for each in list(running)):
        sizes = [4, 4] if number < 4 else [4, 1, 1, 1]
        running += [on_gpus(f"p{number}-{n}", node, size) for n, size in enumerate(sizes)]
    answer = ask(running, g.pod_group(4, networkTopology=g.hard(1)), *g.members(4), steps=1500)
    assert (answer.emptied, len(answer.moves)) == ([f"a-r1-{n}" for n in range(4)], 8 + 8 * 3)


def test_a_crowded_node_gives_up_its_largest_pods():
    running = [*nodes(a=64, b=63), *(owned(f"p{n}", "a", f"{500 + 3 * n}m") for n in range(90))]
    answer = ask(running, b.pod("w", "14", **ON_A))
    assert len(answer.moves) == 10


def test_a_gang_of_too_many_roles_for_the_table_still_gets_room():
    running = g.racks({"a/r1": 9, "a/r2": 1})
    running += [on_gpus(f"p{n}", f"a-r1-{n}", 4) for n in range(2)]
    member = {"scheduling.k8s.io/group-name": "g"}
    pods = [g.marked_pod(f"g-{n}", 2 + n % 5, member) for n in range(18)]
    answer = ask(running, g.pod_group(18, networkTopology=g.hard(1)), *pods)
    assert (sorted(listed(answer)), len(answer.placements)) == (["p0>a-r2-0", "p1>a-r2-0"], 18)


def test_relocating_packs_exactly_and_spares_closed_nodes():
    sizes = {"p": 4, "q": 3, "r": 3, "s": 2, "t": 2}
    stage = Stage([*nodes(a=14, b=6, c=8, d=20), *(owned(name, "a", str(cpu)) for name, cpu in sizes.items())])
    closed = np.isin(stage.scene.cluster.nodes.names, ["a", "d"])
    answer = relocate(stage.scene, stage.scene.tenants("a"), closed)
    assert (len(answer.moves), answer.emptied, answer.optimal) == (5, ["a"], True)
    assert {move.target for move in answer.moves} == {"b", "c"}


def fewest_moves(rooms, sizes, hosts, wanted, *, twice):
    """Breadth first over every sequence of moves."""
    seen, line = {hosts}, deque([(hosts, 0)])
    while line:
        now, moves = line.popleft()
        free = [
            room - sum(size for size, at in zip(sizes, now, strict=True) if at == n) for n, room in enumerate(rooms)
        ]
        if sum(each // wanted[1] for each in free) >= wanted[0]:
            return moves
        for pod, node in product(range(len(sizes)), range(len(rooms))):
            has_room = free[node] >= sizes[pod] and (twice or now[pod] == hosts[pod])
            if has_room and (after := (*now[:pod], node, *now[pod + 1 :])) not in seen:
                seen.add(after)
                line.append((after, moves + 1))
    return None


@pytest.mark.parametrize("seed", seeds(12))
def test_a_proof_holds_against_every_sequence_of_moves(seed):
    rng = Random(seed)
    rooms, sizes, hosts = [rng.randint(5, 9) for _ in range(4)], [], []
    for node, room in enumerate(rooms):
        for size in (rng.randint(1, 4), rng.randint(1, 3)):
            if (room := room - size) >= 0:
                sizes.append(size)
                hosts.append(node)
    count = rng.randint(1, 2)
    size = min(max(rooms), max(1, (sum(rooms) - sum(sizes)) // count - rng.randint(0, 1)))
    running = [b.node(f"n{n}", "64", resources={b.GPU: room}) for n, room in enumerate(rooms)]
    running += [on_gpus(f"p{n}", f"n{host}", sizes[n]) for n, host in enumerate(hosts)]
    answer = ask(running, g.pod_group(count), *g.members(count, size))
    found = len(answer.moves) if answer.found else None
    assert found == fewest_moves(rooms, sizes, tuple(hosts), (count, size), twice=False)
    assert not answer.optimal or found == fewest_moves(rooms, sizes, tuple(hosts), (count, size), twice=True)
