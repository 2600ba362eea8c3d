"""A running engine whose victims leave, and lose their claims, late and in any order."""

from random import Random

import msgspec
import pytest

from moorage.engine.actions import Bind, Preempt, Prepare, Reject
from moorage.engine.events import PreBound
from tests.engine import test_quota as quota
from tests.engine.driver import Driver, with_gang_args
from tests.support import nvidia
from tests.support.builders import node, pod, with_metadata, with_spec
from tests.support.gang_builders import pod_group
from tests.support.seeds import seeds

GOING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
NO_RESERVATIONS = with_gang_args(reserveAfter="24h")
"""An engine that starts afresh would not know of them."""


class Churn:
    """It plays the API server, the kubelets and the claims' controller."""

    def __init__(self, rng):
        self.rng, self.objects, self.due, self.evicted, self.started = rng, {}, [], [], set()
        self.has_queues, self.driver = rng.random() < 0.4, Driver(configuration=NO_RESERVATIONS)
        self.put(*nvidia.classes(), *([quota.ANY, *quota.team("a", 4), *quota.team("b", 4)] if self.has_queues else []))
        for name in "lmn"[: rng.randint(1, 3)]:
            self.put(node(name, 4), nvidia.gpus(name, 4))

    def put(self, *objects):
        self.objects |= {(each["kind"], each["metadata"]["name"]): each for each in objects}
        self.driver.put(*objects)

    def submit(self, name):
        """Returns the names of its pods."""
        rng = self.rng
        size, count, same = rng.choice([1, 1, 2]), rng.randint(1, 2), rng.choice([None, nvidia.ROOT])
        spec = {"priority": rng.randrange(4), "labels": {quota.QUEUE: rng.choice("ab")} if self.has_queues else None}
        marks = {"scheduling.k8s.io/group-name": name} if size > 1 else {}
        self.put(*([pod_group(size, name)] if marks else []))
        names = [f"{name}-{rank}" for rank in range(size)]
        for each in names:
            waiting = with_metadata(pod(each, "1", **nvidia.from_claim(each), **spec), uid=each, annotations=marks)
            self.put(waiting, with_metadata(nvidia.device_claim(each, count, same=same), uid=each))
        return names

    def settle(self):
        while (actions := self.driver.run(self.driver.now + 11)) or self.due:
            for action in actions:
                self._perform(action)
            if self.due:
                self.driver.delete(self.objects.pop(key := self.due.pop(self.rng.randrange(len(self.due)))))
                self.due += [("ResourceClaim", key[1])] if key[0] == "Pod" else []

    def end(self, name):
        if ("Pod", name) in self.objects and ("Pod", name) not in self.due:
            self.put(with_metadata(self.objects["Pod", name], **GOING))
            self.due.append(("Pod", name))

    def _perform(self, action):
        assert not (isinstance(action, Reject) and action.is_error), action.message
        if isinstance(action, Preempt):
            self.evicted += [each.name for each in action.victims]
            for victim in action.victims:
                self.end(victim.name)
        elif isinstance(action, Prepare):
            self.driver.engine.handle(PreBound(action.bind.binding.pod), self.driver.now)
        elif isinstance(action, Bind):
            name, [choice] = action.binding.pod.name, action.binding.devices
            assert not {(each.pool, each.device) for each in choice.allocation.devices.results} & self._held()
            reserved = [{"resource": "pods", "name": name, "uid": name}]
            status = {"allocation": msgspec.to_builtins(choice.allocation, enc_hook=dict), "reservedFor": reserved}
            stored = with_spec(self.objects["Pod", name], nodeName=action.binding.node)
            marks = stored["metadata"]["annotations"] | dict(action.binding.annotations or {})
            self.put(self.objects["ResourceClaim", name] | {"status": status}, with_metadata(stored, annotations=marks))
            self.started.add(name)

    def _held(self):
        given = [
            each["status"]["allocation"] for each in self.objects.values() if "allocation" in each.get("status", {})
        ]
        return {(each["pool"], each["device"]) for one in given for each in one["devices"]["results"]}


@pytest.mark.parametrize("seed", seeds(12))
def test_nobody_is_evicted_in_vain_and_nobody_waits_in_vain(seed):
    churn = Churn(rng := Random(seed))
    for number in range(14):
        before, names = len(churn.evicted), churn.submit(f"u{number}")
        started = set(churn.started)
        churn.settle()
        assert len(churn.evicted) == before or churn.started - started
        if rng.random() < 0.2:
            for name in names:
                churn.end(name)
            churn.settle()
    assert not churn.driver.engine.preempted
    afresh = Driver(*churn.objects.values()).run(100)
    assert not [each for each in afresh if isinstance(each, Bind | Prepare | Preempt)]
