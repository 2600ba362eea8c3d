"""Small random clusters with every kind of rule. Answers are audited by a model of those rules, and by plans."""

import json
from collections import Counter, defaultdict
from itertools import groupby, permutations, product
from random import Random
from typing import NamedTuple

import pytest

from moorage.cli.app import make_parser
from tests.moves.test_rules import Stage
from tests.properties.queue_objects import owned_by
from tests.support import builders as b
from tests.support import nvidia
from tests.support.gang_builders import RACK, hard, pod_group
from tests.support.questions import placements
from tests.support.seeds import seeds

APPS, DEVICES, DEPTH = "wxyz", 2, 4
ZONES = {"a0": "a", "a1": "a", "b0": "b", "b1": "b"}


class Pod(NamedTuple):
    name: str
    app: str
    cpu: int
    rule: str
    """Towards the app `other`, within a host or a zone."""
    other: str
    key: str
    devices: int
    volume_zone: str
    is_bare: bool
    gang: str = ""
    """Its members lie in one rack, of which each zone has one."""


class Case:
    def __init__(self, seed):
        rng = Random(f"moves-{seed}")
        self.cpus = {node: rng.choice([4, 5, 6]) for node in ZONES}
        self.budgets = {app: rng.choice([0, 1, 1, 1]) for app in APPS if rng.random() < 0.3}
        rules = ["", "", "repels", "repels", "attracts", "spreads", "port"]
        self._rules = {app: (rng.choice(rules), rng.choice(APPS), rng.choice([b.HOSTNAME, b.ZONE])) for app in APPS}
        self._most_devices = rng.choice([0, DEVICES])
        self.start = {}
        for number in range(30):
            pod, node = self._pod(rng, f"p{number}", rng.choice([1, 1, 2, 2, 3])), rng.choice(list(ZONES))
            if len(self.start) < 7 and self.fits(pod, node, self.start):
                self.start[pod] = node
        pair = [pod for pod, node in self.start.items() if ZONES[node] == "a"][:2]
        if len(pair) == 2 and rng.random() < 0.4:
            self.start = {pod._replace(gang="g") if pod in pair else pod: node for pod, node in self.start.items()}
        is_gang = rng.random() < 0.4
        for _ in range(8):
            pod = self._pod(rng, "wanted", rng.choice([1, 2, 3] if is_gang else [2, 3, 4, 5]))
            self.wanted = [pod._replace(name=f"w-{n}", gang="wanted") for n in range(2)] if is_gang else [pod]
            if not self.has_room(self.start):
                break

    def _pod(self, rng, name, cpu):
        app, zone = rng.choice(APPS), rng.choice(["", "", "", "", "a", "b"])
        return Pod(name, app, cpu, *self._rules[app], rng.randint(0, self._most_devices), zone, rng.random() < 0.07)

    def party(self, pod):
        return [each for each in self.start if each.gang == pod.gang] if pod.gang else [pod]

    def may_move(self, pod):
        party = self.party(pod)
        apps = Counter(each.app for each in party)
        return not any(each.is_bare or apps[each.app] > self.budgets.get(each.app, 9) for each in party)

    def landed(self, pods, nodes, where):
        """The state after they have all left, and then gone to these nodes in order. None if they cannot."""
        after = {pod: node for pod, node in where.items() if pod not in pods}
        for pod, node in zip(pods, nodes, strict=True):
            if ZONES[node] != ZONES[nodes[0]] or not self.fits(pod, node, after):
                return None
            after[pod] = node
        return after

    def landings(self, pods, where):
        ways = product(permutations(pods), product(ZONES, repeat=len(pods)))
        return filter(None, (self.landed(order, nodes, where) for order, nodes in ways))

    def has_room(self, where):
        return any(self.landings(self.wanted, where))

    def fits(self, pod, node, others):
        beside = [pod, *(each for each, host in others.items() if host == node)]
        if sum(each.cpu for each in beside) > self.cpus[node] or sum(each.devices for each in beside) > DEVICES:
            return False
        if pod.volume_zone not in ("", ZONES[node]) or sum(each.rule == "port" for each in beside) > 1:
            return False
        for each, host in others.items():
            for one, two in ((pod, each), (each, pod)):
                if one.rule == "repels" and one.other == two.app and _domain(one, host) == _domain(one, node):
                    return False
        counted = pod.other if pod.rule == "attracts" else pod.app
        counts = Counter(_domain(pod, host) for each, host in others.items() if each.app == counted)
        if pod.rule == "attracts":
            return bool(counts[_domain(pod, node)]) or (not counts and pod.other == pod.app)
        return pod.rule != "spreads" or counts[_domain(pod, node)] == min(counts[_domain(pod, each)] for each in ZONES)

    def reachable(self):
        """Every state after up to DEPTH moves of different pods, with the number of moves, the nearest first."""
        parties = dict.fromkeys(tuple(self.party(pod)) for pod in self.start if self.may_move(pod))
        by_depth = defaultdict(dict, {0: {None: self.start}})
        for depth in range(DEPTH + 1):
            for where in by_depth[depth].values():
                yield depth, where
                for party in parties:
                    if depth + len(party) <= DEPTH and all(where[pod] == self.start[pod] for pod in party):
                        for after in filter(where.__ne__, self.landings(party, where)):
                            by_depth[depth + len(party)][frozenset(after.items())] = after

    def objects(self, where, pending=(), only=None):
        """With `only`, the other nodes are closed, and there are no gangs."""
        # A taint, unlike a selector, leaves the domains of a spread as they are.
        taints = {node: [] if only in (None, node) else [b.taint("closed")] for node in ZONES}
        found = [
            b.node(node, cpu, zone=ZONES[node], labels={RACK: ZONES[node]}, taints=taints[node])
            for node, cpu in self.cpus.items()
        ]
        gangs = set() if only else {pod.gang for pod in (*where, *pending)} - {""}
        found += [pod_group(2, name, networkTopology=hard(1)) for name in sorted(gangs)]
        found += [b.budget(app, allowed) for app, allowed in self.budgets.items()]
        if self._most_devices:
            found += [*nvidia.classes(), *(nvidia.gpus(node, DEVICES) for node in ZONES)]
            found += [nvidia.template(f"gpus-{count}", count) for count in (1, 2)]
        taken = Counter()
        for pod, node in (where | dict.fromkeys(pending)).items():
            spec, marks = _spec(pod), {"scheduling.k8s.io/group-name": pod.gang} if pod.gang in gangs else {}
            if pod.volume_zone:
                found += [b.claim(pod.name, volume=pod.name), b.volume(pod.name, zone=pod.volume_zone)]
            if node is None:
                found.append(b.with_metadata(b.pod(pod.name, pod.cpu, **spec), annotations=marks))
                continue
            stored = b.with_metadata(b.running(pod.name, node, pod.cpu, **spec), annotations=marks)
            stored["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
            stored = b.with_metadata(stored, ownerReferences=[] if pod.is_bare else owned_by("ReplicaSet", pod.app))
            taken[node] += pod.devices
            found += nvidia.holding(stored, *range(taken[node] - pod.devices, taken[node])) if pod.devices else [stored]
        return found

    def audited(self, moves):
        """The state after the moves, each of which both the model and a plan must allow at its turn."""
        where, by_name = dict(self.start), {pod.name: pod for pod in self.start}
        for _, turn in groupby(moves, lambda move: by_name[move["name"]].gang or move):
            turn = {by_name[move["name"]]: move for move in turn}
            assert set(turn) == set(self.party(next(iter(turn)))), turn
            assert all(self.may_move(pod) and where[pod] == move["from"] for pod, move in turn.items()), turn
            assert self.landed(list(turn), [move["to"] for move in turn.values()], where), turn
            where = {pod: node for pod, node in where.items() if pod not in turn}
            for pod, move in turn.items():
                assert placements(self.objects(where, [pod], only=move["to"])) == {pod.name: move["to"]}, move
                where[pod] = move["to"]
        return where


def _domain(pod, node):
    return node if pod.key == b.HOSTNAME else ZONES[node]


def _spec(pod):
    rules = {
        "": {},
        "repels": {"affinity": b.repelled_by(b.term(pod.other, pod.key))},
        "attracts": {"affinity": b.attracted_to(b.term(pod.other, pod.key))},
        "spreads": {"topologySpreadConstraints": [b.spread(pod.app, pod.key)]},
        "port": {"host_port": 80},
    }
    devices = nvidia.from_template(f"gpus-{pod.devices}") if pod.devices else {}
    return {"labels": {"app": pod.app}, "claims": [pod.name] * bool(pod.volume_zone), **rules[pod.rule], **devices}


@pytest.fixture
def ask(tmp_path, capsys):
    def answer(objects, *question):
        (path := tmp_path / "cluster.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )
        arguments = make_parser("moorage", ["moves"]).parse_args(["moves", "-f", str(path), "-o", "json", *question])
        assert arguments.run(arguments) == 0
        return json.loads(capsys.readouterr().out)

    return answer


@pytest.mark.parametrize("seed", seeds(20))
def test_moves_are_confirmed_exactly_if_the_rules_allow_them(seed):
    case, rng = Case(seed), Random(seed)
    stage, parties = Stage(case.objects(case.start)), list(dict.fromkeys(tuple(case.party(pod)) for pod in case.start))

    for _ in range(40):
        where, targets = case.start, {}
        for party in rng.sample(parties, rng.randint(1, min(3, len(parties)))):
            nodes = [rng.choice([node for node in ZONES if pod.gang or node != case.start[pod]]) for pod in party]
            where = where and case.may_move(party[0]) and case.landed(party, nodes, where)
            targets |= {pod.name: node for pod, node in zip(party, nodes, strict=True)}
        assert bool(where) == (stage.fault(**targets) == ""), targets


@pytest.mark.parametrize("seed", seeds(12))
def test_room_is_made_by_the_fewest_moves_that_can_be_made(seed, ask):
    case = Case(seed)
    fewest = next((depth for depth, where in case.reachable() if case.has_room(where)), None)
    waiting = "podgroup/wanted" if case.wanted[0].gang else "pod/wanted"

    answer = ask(case.objects(case.start, case.wanted), "--for", waiting)

    has_room = case.has_room(case.audited(answer["moves"]))
    assert has_room or not answer["moves"]
    # The search only clears pods away, and does not fetch one to which the waiting pod is drawn.
    if fewest is not None and (answer["optimal"] or (fewest < 2 and case.wanted[0].rule != "attracts")):
        assert (has_room, len(answer["moves"])) == (True, fewest)


@pytest.mark.parametrize("seed", seeds(12))
def test_shrinking_empties_the_most_nodes_that_can_be_emptied(seed, ask):
    case = Case(seed)

    answer = ask(case.objects(case.start), "--shrink")

    empty = ZONES.keys() - case.audited(answer["moves"]).values()
    assert set(answer["emptied"]) == empty
    if answer["optimal"]:
        assert len(empty) >= max(len(ZONES.keys() - where.values()) for _, where in case.reachable())
