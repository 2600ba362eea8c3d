"""Searches that time out upstream, the limits of a claim, and the reasons that people read."""

import pytest

from moorage.api.devices import DeviceTaint
from moorage.devices import search
from moorage.devices.allocator import Allocator
from moorage.devices.model import (
    ALL,
    AllocationError,
    Capacity,
    Claim,
    Constraint,
    Device,
    Draw,
    Option,
    Request,
    SearchTooLongError,
    Sort,
    Usage,
    Version,
)
from moorage.devices.reasons import why_not

GI = 1000 << 30
SAME_ROOT, OTHER_ROOTS = Constraint("d/pcieRoot"), Constraint("d/pcieRoot", distinct=True)


def device(driver="gpu", memory=None, shared=False, taints=(), draws=(), **attributes):
    capacity = (Capacity("memory", memory * GI),) if memory else ()
    return Device(Sort(driver, {f"d/{k}": v for k, v in attributes.items()}, capacity, shared, taints), draws)


def want(count=1, name="gpu", of="gpu", models="", memory=None):
    capacity = (("memory", memory * GI),) if memory else ()
    return Request(name, (Option(name, of, tuple(models.split()), count, capacity=capacity),))


def claim(*parts):
    return Claim(*(tuple(part for part in parts if isinstance(part, kind)) for kind in (Request, Constraint)))


def allocator(*claims):
    """A class is a driver, and the selectors list the models that will do."""
    return Allocator(
        claims,
        lambda option, sort: (
            sort.driver == option.device_class
            and (not option.selectors or sort.attributes.get("d/model") in option.selectors)
        ),
    )


def on_roots(roots, each):
    return [device(pcieRoot=f"pci{root}", uuid=f"{root}-{n}") for root in range(roots) for n in range(each)]


def partitioned(cards):
    """A100s with all their MIG partitions. Each has a counter of cores, and one for each eighth of its memory."""
    profiles = {"1g": (1, 1, range(7)), "2g": (2, 2, (0, 2, 4)), "3g": (3, 4, (0, 4)), "7g": (7, 8, (0,))}
    devices = [
        device(
            model=name,
            draws=(Draw(9 * card, cores), *(Draw(9 * card + 1 + first + n, 1) for n in range(eighths))),
            pcieRoot=f"pci{card}",
        )
        for card in range(cards)
        for name, (cores, eighths, places) in profiles.items()
        for first in places
    ]
    return devices, Usage(counters=(7, *[1] * 8) * cards)


def plain(devices):
    return devices, Usage()


HOPELESS = {
    "one more than there are": (plain(on_roots(31, 1)), [claim(want(32))]),
    "one more, over many claims": (plain(on_roots(60, 1)), [claim(want(1))] * 61),
    "the last request is for something else": (plain(on_roots(64, 1)), [claim(want(30), want(1, "nic", "nic"))]),
    "no root has enough": (plain(on_roots(8, 8)), [claim(want(20, "any")), claim(want(9), SAME_ROOT)]),
    "too few roots": (plain(on_roots(15, 4)), [claim(want(8, "a"), want(8, "b"), OTHER_ROOTS)]),
    "each pair spoils a root of three": (plain(on_roots(16, 3)), [claim(want(2), SAME_ROOT)] * 17),
    "two requests need the same few": (
        plain([device(model=str(n)) for n in range(30)]),
        [claim(want(12), want(3, "a", models="0 1 2 3 4"), want(3, "b", models="0 1 2 3 4"))],
    ),
    "more shares than halves": (
        plain([device(memory=80 + n, shared=True) for n in range(16)]),
        [claim(want(memory=50))] * 17,
    ),
    "more memory than all have": (
        plain([device(memory=80, shared=True)] * 8),
        [claim(want(memory=size)) for size in range(6, 37)],
    ),
    "partitions need more cores than there are": (
        partitioned(8),
        [claim(want(16, models="3g")), claim(want(9, models="1g"))],
    ),
    "a whole card after a part of each": (
        partitioned(8),
        [claim(want(8, models="1g"), OTHER_ROOTS), claim(want(1, models="7g"))],
    ),
    "all, after some": (plain(on_roots(1, 24)), [claim(want(6)), claim(want(ALL), SAME_ROOT)]),
}


@pytest.mark.parametrize(("node", "claims"), HOPELESS.values(), ids=list(HOPELESS))
def test_a_hopeless_search_ends_within_few_steps(node, claims, monkeypatch):
    monkeypatch.setattr(search, "MOST_STEPS", 1000)
    devices, usage = node

    assert allocator(*claims).on(devices).solve(usage) is None


def test_an_early_request_leaves_what_a_late_one_needs(monkeypatch):
    monkeypatch.setattr(search, "MOST_STEPS", 1000)
    devices = [device(model=str(n)) for n in range(32)]
    late = [want(1, f"r{n}", models=str(n)) for n in range(16)]

    picks = allocator(claim(want(16), *late)).on(devices).solve(Usage())

    assert [pick.position for pick in picks] == [*range(16, 32), *range(16)]


def test_a_search_that_runs_out_of_steps_says_so_and_makes_no_room(monkeypatch):
    monkeypatch.setattr(search, "MOST_STEPS", 3)
    problem = allocator(claim(want(4))).on(on_roots(4, 1))

    with pytest.raises(SearchTooLongError):
        problem.solve(Usage())
    assert problem.copies(Usage(), 5) == 0


def test_a_pod_may_want_more_devices_than_python_has_frames():
    picks = allocator(*[claim(want(32))] * 40).on([device()] * 1280).solve(Usage())

    assert [pick.position for pick in picks] == list(range(1280))


@pytest.mark.parametrize("requests", [[want(33)], [want(ALL)], [want(32), want(1, "more")]])
def test_a_claim_for_over_32_devices_is_an_error(requests):
    with pytest.raises(AllocationError) as raised:
        allocator(claim(want()), claim(*requests)).on([device()] * 33).solve(Usage())

    assert raised.value.message(["ns/a", "ns/b"]) == (
        "claim ns/b: number of requested devices 33 exceeds the claim limit of 32"
    )


def test_an_alternative_that_would_overfill_the_claim_is_passed_over():
    either = Request("a", (Option("a/many", "gpu", count=30), Option("a/few", "gpu", count=2)))

    picks = allocator(claim(either, want(3))).on([device()] * 40).solve(Usage())

    assert [pick.option.name for pick in picks] == ["a/few"] * 2 + ["gpu"] * 3


@pytest.mark.parametrize("values", [(1, True), (1, "1"), ("1.0.0", Version("1.0.0"))])
def test_values_of_different_types_do_not_match(values):
    devices = [device(pcieRoot=value) for value in values]

    assert allocator(claim(want(2), SAME_ROOT)).on(devices).solve(Usage()) is None
    assert devices[0].sort.key() != devices[1].sort.key()


def test_nodes_that_differ_only_in_names_pose_one_problem():
    pairs = allocator(claim(want(2), SAME_ROOT))
    first, second, third = (
        [device(pcieRoot=root, uuid=roots + root) for root in roots] for roots in ("aab", "xxy", "xyy")
    )

    assert pairs.on(first) is pairs.on(second) is not pairs.on(third)


ECC = (DeviceTaint("ecc", "", "NoSchedule"),)
SHARED = [device(memory=80, shared=True)] * 2
EITHER = Request("gpu", (Option("gpu/big", "gpu", ("H100",)), Option("gpu/small", "gpu", count=3)))
REASONS = {
    "gpu: a wants all of gpu, but a claim holds at most 32; b wants 1 of nic, but the node has none": (
        [device()] * 33,
        Usage(),
        [Request("gpu", (Option("gpu/a", "gpu", count=ALL), Option("gpu/b", "nic")))],
    ),
    "gpu: wants 1 of gpu, but the node has none": ([device("nic")], Usage(), [want()]),
    "gpu: wants 1 of gpu, but its selectors accept none of the node's 2": (SHARED, Usage(), [want(models="H100")]),
    "gpu: wants 3 of gpu, but only 2 match": (SHARED, Usage(), [want(3)]),
    "gpu: wants all of gpu, but 1 is free of the 4 that match (2 in use, 1 tainted ecc:NoSchedule)": (
        [device(), device(), device(), device(taints=ECC)],
        Usage(0b11),
        [want(ALL)],
    ),
    "gpu: wants 1 of gpu (90Gi memory), but the largest of the 2 that match has 80Gi memory": (
        SHARED,
        Usage(),
        [want(memory=90)],
    ),
    "gpu: wants 1 of gpu (40Gi memory), but 0 are free of the 2 that match (2 with at most 30Gi memory left)": (
        SHARED,
        Usage(shares=((0, (60 * GI,)), (1, (50 * GI,)))),
        [want(memory=40)],
    ),
    "gpu: wants 1 of gpu, but 0 are free of the 1 that matches (1 overlapping a partition in use)": (
        partitioned(1)[0],
        Usage(1, counters=(6, 0, *[1] * 7)),
        [want(models="7g")],
    ),
    "gpu: wants 3 of gpu, but the 3 free partitions overlap each other": (*partitioned(1), [want(3, models="3g 7g")]),
    "gpu: wants 2 of gpu with the same pcieRoot, but of the 2 free, 1 has pci0, 1 has pci1": (
        on_roots(2, 2),
        Usage(0b0101),
        [want(2), SAME_ROOT],
    ),
    "gpu: wants 2 of gpu with a different pcieRoot, but of the 3 free, 2 have pci0, 1 has no pcieRoot": (
        [*on_roots(1, 2), device()],
        Usage(),
        [want(2), OTHER_ROOTS],
    ),
    "nic: wants 1 of nic with the same pcieRoot together with gpu, which no choice allows: of the 1 free, 1 has pci9": (
        [*on_roots(1, 2), device("nic", pcieRoot="pci9")],
        Usage(),
        [want(), want(1, "nic", "nic"), SAME_ROOT],
    ),
    "more: wants 2 of gpu, and 3 are free, but not after the requests before it, which want at least 2 devices": (
        on_roots(3, 1),
        Usage(),
        [want(2), want(2, "more"), want(1, "last")],
    ),
    "gpu: big wants 1 of gpu, but its selectors accept none of the node's 2; small wants 3 of gpu, but only 2 match": (
        SHARED,
        Usage(),
        [EITHER],
    ),
}


@pytest.mark.parametrize(("reason", "case"), REASONS.items())
def test_the_reason_names_the_request_and_gives_figures(reason, case):
    devices, usage, parts = case
    asking = allocator(claim(*parts))

    assert asking.on(devices).solve(usage) is None
    assert why_not(asking, devices, usage, ["ns/c"]) == f"claim ns/c, request {reason}"
