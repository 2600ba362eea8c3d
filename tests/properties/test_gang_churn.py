"""Gangs come, go, succeed and fail to bind, while everything else changes too."""

import pytest

from moorage.api.gangs import lws, volcano
from moorage.api.topology import RACK
from moorage.engine.actions import Abandon, Bind
from moorage.engine.engine import Engine
from moorage.engine.events import Succeeded
from moorage.engine.units import Stage
from moorage.plugins.registry import Settings
from tests.engine import gangs as g
from tests.engine.driver import with_gang_args
from tests.properties.churn import NODES, Churn, identity, random_node, random_pod, sometimes
from tests.support import builders as b
from tests.support.seeds import seeds

GROUPS, SETS = ["u", "v"], ["s", "t"]


def group_of(pod):
    meta = pod["metadata"]
    return meta["labels"].get(lws.NAME) or meta.get("annotations", {}).get(volcano.GROUP_NAME)


class GangChurn(Churn):
    """Its clock moves, but too little for a parked gang's last-resort timer to hide a lost wake-up."""

    def __init__(self, seed):
        arguments = {"reserveAfter": "10s", "incompleteTimeout": "15s"} if seed % 2 else {"reserveAfter": "never"}
        super().__init__(seed, Engine(Settings(with_gang_args(**arguments)), live=True))
        self.succeeded = {}
        for name in NODES:
            self._node(name)

    def change(self):
        changes = {super().change: 5, self._group: 1, self._set: 1, self._members: 4, self._succeed: 1}
        self.rng.choices(list(changes), list(changes.values()))[0]()

    def moments(self, count):
        for _ in range(count):
            for _ in range(self.rng.randint(1, 3)):
                self.change()
            self.now += 1.5
            self.settle()
            yield

    def delete_everything(self):
        super().delete_everything()
        for pod in self.succeeded.values():
            self.engine.handle(Succeeded(b.typed(pod), present=False))

    def _perform(self, actions):
        for gang in {each.binding.pod.gang for each in actions if isinstance(each, Bind)} - {None}:
            self._check_minimum(gang)
        super()._perform(actions)
        for pod in [pod for each in actions if isinstance(each, Abandon) for pod in each.pods]:
            self._terminate(self._document(pod))

    def _check_minimum(self, gang):
        name = gang.key.owner
        spec = self.objects[gang.key.kind.kind, "default", name]["spec"]
        members = [each for each in self.of_kind("Pod") if group_of(each) == name]
        running = sum(bool(self.record(each).node) and "deletionTimestamp" not in each["metadata"] for each in members)
        done = sum(group_of(each) == name for each in self.succeeded.values())
        held = sum(pod.is_expected and bool(pod.held_on) for pod in gang.seats)
        assert running + done + held >= (spec.get("minMember") or spec["leaderWorkerTemplate"]["size"])

    def _bind(self, binding):
        document = self._document(binding.pod)
        annotations = {**document["metadata"].get("annotations", {}), **(binding.annotations or {})}
        self.objects[identity(document)] = b.with_metadata(document, annotations=annotations)
        super()._bind(binding)

    def _node(self, name=None):
        node = random_node(self.rng, name or self.rng.choice(NODES))
        rack = sometimes(self.rng, 0.9, {RACK: self.rng.choice(["r1", "r2"])}) or {}
        self.put(b.with_metadata(node, labels=node["metadata"]["labels"] | rack))

    def _topology(self):
        return sometimes(self.rng, 0.7, g.within(self.rng.choice([1, 2, 4]), self.rng.choice(["hard", "soft"])))

    def _group(self):
        rng = self.rng
        policy = sometimes(rng, 0.25, g.subgroups(2, 2))
        self.put(
            g.pod_group(rng.choice(GROUPS), rng.randint(1, 3), networkTopology=self._topology(), subGroupPolicy=policy)
        )

    def _set(self):
        rng, start = self.rng, self.rng.choice(["LeaderReady", "LeaderCreated"])
        name, size = rng.choice(SETS), rng.randint(1, 3)
        self.put(g.leader_worker_set(name, size, "300m", networkTopology=self._topology(), startupPolicy=start))

    def _members(self):
        rng, name = self.rng, self.rng.choice(GROUPS + SETS)
        plain = b.pod_spec("300m", priority=rng.choice([0, 10, 100]))
        spec = sometimes(rng, 0.4, random_pod(rng, "")["spec"]) or plain
        for rank in rng.sample(range(4), rng.randint(1, 4)):
            pod = g.lws_pod(name, rank) if name in SETS else g.member(name, rank, labels={"part": str(rank // 2)})
            labels = {**pod["metadata"]["labels"], "app": "web"}
            if identity(pod) not in self.objects or rng.random() < 0.1:
                if earlier := self.succeeded.pop(identity(pod), None):
                    self.engine.handle(Succeeded(b.typed(earlier), present=False))
                self.put({**b.with_metadata(pod, uid=str(next(self._uids)), labels=labels), "spec": spec})

    def _alter_pod(self):
        pods = [each for each in self.of_kind("Pod") if self.record(each).key not in self.unconfirmed]
        if pods and self.rng.random() < 0.3:
            self._terminate(self.rng.choice(pods))
        elif pods:
            pod = self.rng.choice(pods)
            self.put(b.with_metadata(pod, labels={**pod["metadata"]["labels"], "app": self.rng.choice(["web", "db"])}))

    def _succeed(self):
        if running := [each for each in self.of_kind("Pod") if group_of(each) and each["spec"].get("nodeName")]:
            pod = self.rng.choice(running)
            self.succeeded[identity(pod)] = pod
            if self.rng.random() < 0.5:
                self.delete(pod)
            self.objects.pop(identity(pod), None)
            self.engine.handle(Succeeded(b.typed(pod), present=True))


@pytest.mark.parametrize("seed", seeds(15))
def test_no_gang_is_bound_in_part_or_left_asleep_and_nothing_leaks(seed):
    churn = GangChurn(seed)
    engine = churn.engine
    for _ in churn.moments(60):
        for gang, unit in list(engine._cache.gangs.by_gang.items()):
            if unit.stage is Stage.PARKED:
                held = {pod.key for pod in unit.pods if pod.is_expected and pod.held_on}
                assert engine.examine_gang(gang)[1].keys() <= held, f"{gang.key} would fit"
            elif unit.stage is not Stage.BACKOFF:
                assert all(pod.is_expected and pod.held_on in churn.cluster.nodes.row_of for pod in unit.pods)
        for key, unit in engine.units.items():
            if unit.stage is Stage.PARKED and not unit.gang:
                assert engine.examine(unit.pods[0].source)[1] is None, key
    churn.delete_everything()
    churn.settle()
    assert engine.next_timer == float("inf")
    assert not churn.leftovers()


@pytest.mark.parametrize("seed", seeds(5))
def test_nothing_leaks_on_a_standby_that_never_decides(seed):
    churn = GangChurn(seed)
    for _ in range(150):
        churn.change()
    churn.delete_everything()
    assert not churn.leftovers()
