"""`moorage moves`: its three questions, its formats and its errors."""

from collections import Counter
from random import Random

import msgspec
import pytest

import moorage
from moorage.cli.app import make_parser
from moorage.config.settings import load_settings
from moorage.planning.moves import moves_for
from moorage.planning.plan import Question
from moorage.planning.replacement import Pace, moves_to_replace
from moorage.planning.shrinking import moves_to_shrink
from moorage.report.moves import moves_report
from tests.cli import command
from tests.properties import queue_objects as q
from tests.support import builders as b
from tests.support import gang_builders as g
from tests.support.seeds import seeds

EXAMPLE = command.SHOP.with_name("moves")
OLD = {"pool": "old"}


def question(*objects):
    return Question(moorage.load(objects=objects), *load_settings(None, None, (), None))


def owned(name, node, cpu="1", app=None, **spec):
    made = b.running(name, node, cpu, labels={"app": app or name}, **spec)
    made["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    return b.with_metadata(made, ownerReferences=q.owned_by("ReplicaSet", app or name))


def routes(result):
    return [(each.name, each.source, each.target) for each in result.moves]


def text(result):
    return "\n".join(line.text for line in moves_report(result))


SCATTERED = [b.node("a"), b.node("b"), owned("small", "a"), owned("large", "b", "2"), owned("other", "b")]


def test_a_pod_gets_room_and_the_answer_says_where():
    result = moves_for(question(*SCATTERED, b.pod("big", "4")), "pod/big")

    assert (routes(result), result.emptied, result.optimal) == ([("small", "a", "b")], ["a"], True)
    assert msgspec.to_builtins(result.placed) == [{"namespace": "default", "name": "big", "node": "a"}]


def test_a_workload_is_served_pod_by_pod_until_room_runs_out():
    result = moves_for(question(*SCATTERED, b.deployment("big", 2, "4")), "deploy/big")

    assert (len(result.moves), len(result.placed), result.found, result.optimal) == (1, 1, False, False)
    assert "room for only a part of it, after 1 move" in text(result)


def queued(quota):
    flavors = [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": quota}]}]
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}
    queue = b.document(q.KUEUE, "ClusterQueue", "team", spec=spec)
    waiting = b.pod("big", "4", labels={"kueue.x-k8s.io/queue-name": "team"})
    return [q.flavor("any", {}), queue, q.local_queue("team", "team"), waiting]


NO_MOVES = {
    "it is too large": ([b.pod("big", "5")], False, "no node would hold it"),
    "it is gated": ([b.pod("big", "4", schedulingGates=[{"name": "example.com/hold"}])], False, "example.com/hold"),
    "its queue has no quota": (queued(3), False, "quota"),
    "it fits": ([b.pod("big", "3")], True, "No moves are needed"),
    "it runs": ([owned("big", "a")], True, "no pod of big is waiting"),
}


@pytest.mark.parametrize(("objects", "found", "words"), NO_MOVES.values(), ids=list(NO_MOVES))
def test_nothing_moves_where_that_would_not_help(objects, found, words):
    result = moves_for(question(*SCATTERED, *objects), "big")

    assert (result.moves, result.found) == ([], found)
    assert words in text(result)


def test_work_that_has_quota_gets_room():
    assert routes(moves_for(question(*SCATTERED, *queued(4)), "big")) == [("small", "a", "b")]


def test_a_budget_without_a_status_is_counted_from_its_pods():
    def moved(minimum):
        spec = {"selector": {"matchLabels": {"app": "small"}}, "minAvailable": minimum}
        budget = b.document("policy/v1", "PodDisruptionBudget", "small", "default", spec=spec)
        return [each.name for each in moves_for(question(*SCATTERED, budget, b.pod("big", "4")), "big").moves]

    assert (moved(0), moved(1)) == (["small"], ["large", "other"])


def test_explain_names_the_moves_for_a_waiting_gang_and_a_command_that_works():
    (gang,) = moorage.explain(moorage.load(EXAMPLE), "lws/training").gangs
    (note,) = gang.notes
    answer = command.answer(*note.split("`")[1].split()[1:], "-f", EXAMPLE)

    assert len(answer["moves"]) == 2
    assert all(f"default/{each['name']} to {each['to']}" in note for each in answer["moves"])


def test_a_shrink_keeps_the_room_that_a_pending_pod_would_get():
    nodes = [b.node(name) for name in "abc"]

    assert len(moves_to_shrink(question(*nodes, owned("p", "a")), {}, []).emptied) == 2
    assert len(moves_to_shrink(question(*nodes, owned("p", "a"), b.pod("big", "4")), {}, []).emptied) == 1


def test_a_shrink_saves_the_price_of_the_dearest_node():
    result = moves_to_shrink(question(*SCATTERED), {"a": 1, "b": 2.5}, [])

    assert (result.emptied, result.saving.hourly_saving, result.saving.hourly_cost) == (["b"], 2.5, 3.5)
    assert "saves 2.50 of 3.50 an hour" in text(result)


def pool(*sizes):
    nodes = [b.node(f"n{number}", labels=OLD) for number in range(len(sizes))]
    return [*nodes, *(owned(f"p{number}", f"n{number}", cpu) for number, cpu in enumerate(sizes))]


def replaced(*objects, pace=(1, 0), like=None):
    return moves_to_replace(question(*objects), "pool=old", Pace(*pace), like)


def causes(result):
    return [(each.node, each.pod, each.message) for wave in result.waves for each in wave.blocked]


def test_a_full_pool_is_replaced_with_a_surge_and_blocked_without():
    assert routes(result := replaced(*pool("4", "4"))) == [("p0", "n0", "n0-new-0"), ("p1", "n1", "n1-new-0")]
    assert (result.found, result.optimal) == (True, True)

    blocked = replaced(*pool("4", "4"), pace=(0, 1))
    assert (blocked.moves, blocked.emptied, blocked.found) == ([], [], False)
    assert [(node, pod, "Insufficient cpu" in why) for node, pod, why in causes(blocked)] == [
        ("n0", "default/p0", True),
        ("n1", "default/p1", True),
    ]


def test_without_a_surge_a_pod_may_have_to_move_twice():
    result = replaced(*pool("2", "2"), pace=(0, 1))

    assert Counter(each.name for each in result.moves) == {"p0": 2, "p1": 1}
    assert (result.found, result.optimal) == (True, False)


def test_a_blocked_node_stays_and_the_rest_of_its_wave_goes():
    result = replaced(*pool("1", "1"), b.running("bare", "n0", "1"), pace=(2, 0))

    assert (result.emptied, result.found) == (["n1"], False)
    assert causes(result) == [("n0", "default/bare", "has no controller to make it again")]


def test_a_new_node_that_a_pending_pod_takes_uses_up_the_surge():
    result = replaced(*pool("4", "4"), b.pod("waiting", "4"))

    assert [(wave.added, wave.emptied) for wave in result.waves] == [(["n0-new-0"], []), ([], [])]


def test_a_new_node_first_gets_its_daemons():
    daemon = b.workload("DaemonSet", "agent", cpu="1")
    smaller = b.node("small", "3", unschedulable=True, labels=OLD)

    assert replaced(*pool("3"), daemon).found
    assert replaced(*pool("3"), smaller, like="small").found
    assert not replaced(*pool("3"), smaller, daemon, like="small").found


def test_another_type_comes_in_the_old_nodes_zone():
    objects = [b.node("n0", zone="a", labels=OLD), b.node("big", "16", zone="b", unschedulable=True)]
    result = replaced(*objects, owned("p", "n0", nodeSelector={b.ZONE: "a"}), like="big")

    assert routes(result) == [("p", "n0", "big-new-0")]


@pytest.mark.parametrize("by_hypernode", [False, True])
def test_a_gang_keeps_to_a_rack_and_restarts_once_if_the_surge_allows(by_hypernode):
    racks = {"r1": ["r1-0", "r1-1"], "r2": ["r2-0", "r2-1"]}
    labels = {name: OLD | ({} if by_hypernode else {g.RACK: rack}) for rack in racks for name in racks[rack]}
    nodes = [b.node(name, labels=own, resources={b.GPU: 8}) for name, own in labels.items()]
    nodes += [
        g.hypernode(rack, 1, selector={"regexMatch": {"pattern": f"^{rack}-.$"}}) for rack in racks if by_hypernode
    ]
    members = [g.bound(each, node) for each, node in zip(g.members(2), racks["r1"], strict=True)]
    members = [b.with_metadata(each, ownerReferences=q.owned_by("ReplicaSet", "g")) for each in members]
    result = replaced(*nodes, g.pod_group(2, networkTopology=g.hard(1)), *members, pace=(2, 0))

    assert (result.found, [each.gang for each in result.moves]) == (True, ["g", "g"])
    assert len({each.target[:2] for each in result.moves}) == 1


@pytest.mark.parametrize("seed", seeds(12))
def test_in_every_wave_each_move_has_room_and_no_more_nodes_exist_than_the_surge_allows(seed):
    rng = Random(seed)
    surge, unavailable = rng.choice([(1, 0), (0, 1), (2, 1), (0, 2), (3, 0)])
    nodes = {f"n{number}" for number in range(rng.randint(2, 6))}
    sizes = {f"{node}-{size}": size for node in sorted(nodes) for size in rng.sample([1, 2, 3, 4], rng.randint(0, 2))}
    where, count = {name: name.partition("-")[0] for name in sizes}, len(nodes)
    objects = [b.node(node, "7", labels=OLD) for node in sorted(nodes)]
    objects += [owned(name, where[name], str(size)) for name, size in sizes.items()]

    result = replaced(*objects, pace=(surge, unavailable))

    moves = iter(result.moves)
    for wave in result.waves:
        nodes |= {*wave.added}
        assert len(nodes) <= count + surge
        for move in (next(moves) for _ in range(wave.moves)):
            assert (where[move.name], move.target in nodes) == (move.source, True)
            where[move.name] = move.target
            assert sum(sizes[name] for name in where if where[name] == move.target) <= 7
        nodes -= {*wave.emptied}
        assert len(nodes) >= count - unavailable
        assert nodes >= {*where.values()}
        nodes |= {*wave.added_after}
    assert next(moves, None) is None
    assert result.found == all("new" in node for node in nodes)
    assert result.found or not surge or unavailable


def test_a_pod_follows_its_zonal_volume_to_the_new_node_if_that_comes_first():
    objects = [b.node("n0", zone="a", labels=OLD), b.node("far", zone="b"), *stored(b.ZONE, "a")]
    objects.append(owned("db", "n0", claims=["c"]))

    assert routes(replaced(*objects)) == [("db", "n0", "n0-new-0")]
    assert "no other node can reach" in causes(replaced(*objects, pace=(0, 1)))[0][2]


def test_a_node_is_not_replaced_while_it_alone_has_data_that_no_pod_uses_now():
    node = b.node("n0", zone="a", labels=OLD)

    assert causes(replaced(node, *stored(b.HOSTNAME, "n0"))) == [("n0", None, "alone reaches the data in the volume v")]
    assert replaced(node, *stored(b.ZONE, "a")).emptied == ["n0"]


def stored(label, value):
    where = {"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]}
    reach = {"required": {"nodeSelectorTerms": [where]}}
    volume = b.with_spec(b.volume("v"), nodeAffinity=reach, claimRef={"namespace": "default", "name": "c"})
    return [volume, b.claim("c", volume="v")]


def policy(kind, **spec):
    return b.document("v1", kind, "rules", "default", spec=spec)


REFUSALS = {
    "a quota that is just full": (policy("ResourceQuota", hard={"pods": "2"}), ""),
    "a quota that was cut": (policy("ResourceQuota", hard={"pods": "1"}), "exceeded quota: rules"),
    "a quota that wants a limit": (policy("ResourceQuota", hard={"limits.memory": "9Gi"}), "must specify"),
    "a later limit range": (policy("LimitRange", limits=[{"type": "Container", "min": {"cpu": "2"}}]), "minimum cpu"),
}


@pytest.mark.parametrize(("rules", "words"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_pod_stays_if_its_replacement_would_be_refused(rules, words):
    objects = [*pool("1", "1"), rules]
    elsewhere = b.with_metadata(b.pod("big", "4"), namespace="other")
    shrunk, room = moves_to_shrink(question(*objects), {}, []), moves_for(question(*objects, elsewhere), "big")

    for result in (shrunk, room, replaced(*objects)):
        assert bool(result.moves) != bool(words)
        assert words in text(result)


def test_no_pod_is_evicted_for_room_that_a_terminating_one_will_leave():
    going = b.with_metadata(owned("going", "a"), deletionTimestamp="2026-01-01T00:00:00Z")
    objects = [b.node("a"), b.node("b"), going, owned("p", "b"), b.pod("big", "4")]
    result = moves_for(question(*objects), "big")

    assert (result.moves, result.found, [each.node for each in result.placed]) == ([], True, ["a"])
    assert result.warnings == ["first wait for 1 terminating pod(s) to go, such as default/going"]


def test_moves_come_with_a_warning_if_others_wait_for_the_same_room():
    assert not moves_for(question(*SCATTERED, b.pod("big", "4")), "big").warnings
    (warning,) = moves_for(question(*SCATTERED, b.pod("big", "4"), b.pod("rival", "4")), "big").warnings
    assert "default/rival" in warning


def test_where_no_moves_help_the_pods_in_the_way_are_named_and_no_others():
    crowd = [b.running(f"bare-{number}", "b", "1") for number in range(4)]
    objects = [b.node("a"), b.node("b"), b.running("tiny", "a", "100m"), b.running("wide", "a", "2"), *crowd]
    result = moves_for(question(*objects, b.pod("big", "3")), "big")

    assert [(each.node, each.pod) for each in result.blocked] == [("a", "default/wide")]
    assert "In the way\n  a: default/wide has no controller" in text(result)


def test_explain_names_a_pod_in_a_gangs_way():
    objects = [b.node("a", resources={b.GPU: 8}), b.running("bare", "a", "4"), g.pod_group(1)]
    objects += [b.with_spec(each, containers=b.pod("p", "1")["spec"]["containers"]) for each in g.members(1)]
    (gang,) = moorage.explain(moorage.load(objects=objects), "gang/g").gangs

    assert "default/bare is in its way, and has no controller" in gang.notes[0]


def test_a_pod_that_no_empty_node_would_take_is_told_why():
    result = moves_for(question(*SCATTERED, b.pod("big", nodeSelector={"no": "such"})), "big")

    assert "didn't match Pod's node affinity/selector" in result.message


def test_a_shrink_that_frees_nothing_gives_an_example():
    result = moves_to_shrink(question(*pool("3", "3")), {}, [])

    assert "on n0, default/p0 finds no node" in result.message
    assert "Insufficient cpu" in result.message


def test_a_shrink_names_the_nodes_that_stay_for_one_cause_and_those_that_are_cordoned():
    objects = [b.node("a"), b.node("b", unschedulable=True), b.node("c"), b.running("p", "a"), b.running("q", "b")]
    result = moves_to_shrink(question(*objects), {}, [])

    assert "(and 1 more likewise, on b)" in text(result)
    assert result.warnings == ["1 cordoned node(s) are among those that stay, such as b"]


def run(*words):
    arguments = make_parser("moorage", ["moves"]).parse_args(words)
    return arguments.run(arguments)


BAD_USAGE = {
    "": "one of the arguments --for --shrink --replace is required",
    "--for lws/training --surge 2": "--surge goes with --replace",
    "--for lws/trainig": "there is no lws/trainig in the input",
    "--shrink --price h100=nan": "expected WHAT=PRICE",
    "--shrink --survive rakc": "--survive rakc: no node has the label",
    "--replace pool=none": "--replace pool=none: no node has such labels",
    "--replace node-1 --surge 0 --unavailable 0": "both 0",
    "--replace node-1 --with node-9": "--with node-9: there is no such node",
}


@pytest.mark.parametrize(("flags", "words"), BAD_USAGE.items(), ids=list(BAD_USAGE))
def test_bad_usage_is_named(flags, words):
    with pytest.raises(moorage.InputError, match=words):
        run("moves", *flags.split(), "-f", str(EXAMPLE))


def test_a_question_that_no_moves_help_is_still_answered_in_markdown():
    objects = command.listed(*SCATTERED, b.pod("big", "5"))
    done = command.moorage("moves", "--for=big", "-f", "-", "-o", "markdown", stdin=objects)

    assert done.returncode == 0
    assert done.stdout.startswith("### `moorage moves`\n\n`No moves make room.`")
