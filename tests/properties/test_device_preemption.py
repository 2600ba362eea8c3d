"""Random plans in which lone pods and gangs evict for whole, shared and overlapping devices, held against an audit."""

from collections import Counter
from random import Random

import pytest

from tests.support import nvidia
from tests.support.builders import document, node, pod, running, with_metadata, with_spec
from tests.support.gang_builders import plan_of, pod_group
from tests.support.nvidia import ROOT, from_template, template
from tests.support.seeds import seeds

MEMORY = 4
WANTS = {
    "x1": nvidia.wanting(1),
    "x2": nvidia.wanting(2),
    "pair": nvidia.wanting(2, same=ROOT),
    **{f"share{size}": nvidia.wanting(1, capacity={"requests": {"memory": str(size)}}) for size in (1, 2, 3)},
}
COMMON = [
    *nvidia.classes(),
    *(with_spec(template(name), spec=spec) for name, spec in WANTS.items()),
    *(document("scheduling.k8s.io/v1", "PriorityClass", f"p{value}", value=value) for value in range(4)),
]


class World:
    """On a partitioned node the last device overlaps the first two."""

    def __init__(self, rng):
        self.rng, self.objects, self.styles, self.wants = rng, [*COMMON], {}, {}
        self.running, self.held, self.priorities = {}, {}, {}
        for name in "abc"[: rng.randint(1, 3)]:
            self._add_node(name, rng.choice(["whole", "whole", "shared", "partitioned"]), rng.randint(3, 4))

    def _add_node(self, name, style, count):
        published = nvidia.gpus(name, count)
        devices, self.styles[name] = published["spec"]["devices"], (style, count)
        for device in devices:
            device |= {"capacity": {"memory": {"value": str(MEMORY)}}, "allowMultipleAllocations": style == "shared"}
        if style == "partitioned":
            published["spec"]["sharedCounters"] = [
                {"name": "card", "counters": {"0": {"value": "1"}, "1": {"value": "1"}}}
            ]
            for index, parts in (0, "0"), (1, "1"), (count - 1, "01"):
                counters = {part: {"value": "1"} for part in parts}
                devices[index]["consumesCounters"] = [{"counterSet": "card", "counters": counters}]
        self.objects += [node(name, 8), published]
        for number in range(self.rng.randint(2, 7)):
            self._try_to_run(f"{name}{number}", name, self.rng.randrange(count))

    def _try_to_run(self, name, on, index):
        rng, is_shared = self.rng, self.styles[on][0] == "shared"
        self.wants[name] = wanted = f"share{rng.randint(1, 3)}" if is_shared else "x1"
        if not self.is_sound(self.held | {name: [(on, index)]}):
            return
        self.held[name], self.priorities[name] = [(on, index)], rng.randrange(4)
        stored = running(name, on, "1", priority=self.priorities[name], **from_template(wanted))
        stored, claim = nvidia.holding(stored, index)
        if is_shared:
            [result] = claim["status"]["allocation"]["devices"]["results"]
            result |= {"shareID": f"share-of-{name}", "consumedCapacity": {"memory": wanted[-1]}}
        self.running[name] = [stored, claim | {"spec": WANTS[wanted]}]

    def unit(self, name, priority, **spec):
        """A lone pod, or a gang of equal ones."""
        size, wanted = self.rng.choice([1, 1, 2, 3]), self.rng.choice(list(WANTS))
        self.wants |= {f"{name}-{rank}": wanted for rank in range(size)}
        spec |= {"priorityClassName": f"p{priority}", **from_template(wanted)}
        pods = [pod(f"{name}-{rank}", "1", **spec) for rank in range(size)]
        marks = {"scheduling.k8s.io/group-name": name}
        return (
            pods if size == 1 else [pod_group(size, name), *(with_metadata(each, annotations=marks) for each in pods)]
        )

    def plan(self, pending, without=()):
        stored = (each for name, both in self.running.items() if name not in without for each in both)
        return plan_of(*self.objects, *stored, *pending)

    def is_sound(self, held):
        used = Counter()
        for name, devices in held.items():
            wanted = self.wants[name]
            for on, index in devices:
                style, count = self.styles[on]
                used[on, index] += int(wanted[-1]) if style == "shared" and wanted.startswith("share") else MEMORY
                for part in {0: "0", 1: "1", count - 1: "01"}.get(index, "") if style == "partitioned" else "":
                    used[on, part] += MEMORY
        return max(used.values(), default=0) <= MEMORY

    def audit(self, plan):
        held = {name: devices for name, devices in self.held.items() if name not in victims_of(plan)}
        for each in plan.pods:
            held[each.name] = [
                (pool, int(name[4:])) for _, pool, name in (device.split("/") for device in each.devices)
            ]
            count = WANTS[self.wants[each.name]]["devices"]["requests"][0]["exactly"]["count"]
            assert [on for on, _ in held[each.name]] == ([each.node] * count if each.node else [])
        assert self.is_sound(held)


def victims_of(plan):
    return {victim.partition("/")[2] for each in plan.pods for victim in each.victims}


def is_placed(plan):
    return all(each.node for each in plan.pods)


@pytest.mark.parametrize("seed", seeds(20))
def test_a_unit_is_placed_whenever_evictions_can_help_and_no_victim_could_have_stayed(seed):
    world = World(Random(seed))
    priority = world.rng.randint(1, 3)
    pending = world.unit("u", priority)
    plan = world.plan(pending)
    world.audit(plan)

    victims, lesser = victims_of(plan), {name for name, own in world.priorities.items() if own < priority}
    meek = [with_spec(each, priorityClassName="p0") if each["kind"] == "Pod" else each for each in pending]
    assert victims <= lesser
    assert is_placed(plan) or not (victims or is_placed(world.plan(meek, without=lesser)))
    for spared in victims:
        assert not is_placed(world.plan(meek, without=victims - {spared}))


@pytest.mark.parametrize("seed", seeds(20))
def test_many_units_overfill_nothing_and_none_evicts_without_starting(seed):
    world = World(Random(seed))
    plan = world.plan([each for number in range(6) for each in world.unit(f"u{number}", world.rng.randrange(4))])
    world.audit(plan)
    assert all(each.node or each.name in victims_of(plan) for each in plan.pods if each.victims)
