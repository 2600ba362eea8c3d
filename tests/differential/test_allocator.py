"""Runs of pods get the same devices as from upstream's allocator, with all its beta features on.

The recording holds what `structured.Allocator` answered to the pods of `random_case`, each after those before it. That
reaches what kube-scheduler 1.34 cannot judge: shares, counters, taints and `distinctAttribute`.
"""

import hashlib
import json
import re

import pytest

from moorage.api.quantity import format_quantity
from moorage.devices import search
from moorage.devices.model import AllocationError
from moorage.state.devices.fallbacks import is_affected
from tests.support.builders import document, node, pod
from tests.support.peers import RECORDINGS
from tests.support.questions import planned
from tests.support.random_devices import DRIVER, allocator_of, node_of, random_case
from tests.support.seeds import seeds

RECORDING = json.loads((RECORDINGS / "dra-allocator.json").read_text())
API = "resource.k8s.io/v1"


def digest(count):
    return hashlib.sha256(json.dumps([random_case(seed) for seed in range(count)]).encode()).hexdigest()[:16]


def spelled(claim, request, device, share):
    amounts = "" if share is None else f"({','.join(map(format_quantity, share))})"
    return f"c{claim}.{request}={device.removeprefix('gpu-')}{amounts}"


def spelled_error(message):
    """The claim and the kind. Upstream's wording differs between versions."""
    return "!" + " ".join(re.search(r"(c\d).*(CEL|claim constraint|claim limit)", message).groups())


def answers(case):
    names, devices, usage = node_of(case)
    for claims in case["pods"]:
        problem = allocator_of(claims).on(devices)
        try:
            picks = problem.solve(usage) or ()
        except AllocationError as error:
            yield spelled_error(error.message(["c0", "c1", "c2"]))
            continue
        yield " ".join(spelled(claim, option.name, names[at], share) for claim, option, at, share in picks)
        usage = problem.after(usage, picks)


def test_the_cases_are_those_that_were_recorded():
    assert digest(len(RECORDING["cases"])) == RECORDING["digest"]


def test_the_allocator_gives_the_same_devices_shares_and_errors(monkeypatch):
    # By default a long search stops looking for upstream's errors. The plans below run with that default.
    monkeypatch.setattr(search, "FAITHFUL_STEPS", search.MOST_STEPS)
    for seed, recorded in enumerate(RECORDING["cases"]):
        assert list(answers(random_case(seed))) == recorded, f"seed {seed}"


def objects_of(case):
    yield node("n")
    yield document("v1", "Namespace", "default", labels={"resource.kubernetes.io/admin-access": "true"})
    yield document(API, "DeviceClass", "gpu", spec={})
    for each in case["slices"]:
        yield document(API, "ResourceSlice", each["metadata"]["name"], spec=each["spec"])
    for index, claims in enumerate(case["pods"]):
        entries = [{"name": f"c{n}", "resourceClaimName": f"p{index}-c{n}"} for n in range(len(claims))]
        for entry, claim in zip(entries, claims, strict=True):
            yield document(API, "ResourceClaim", entry["resourceClaimName"], "default", spec=claim["spec"])
        yield pod(f"p{index}", resourceClaims=entries)


@pytest.mark.parametrize("seed", seeds(40))
def test_a_plan_gives_the_same_devices(seed):
    case = random_case(seed)
    if seed >= len(RECORDING["cases"]):
        pytest.skip("not recorded")
    if any(is_affected(allocator_of(claims).claims) for claims in case["pods"]):
        pytest.skip("plans pass over a later subrequest for all devices as kube-scheduler 1.34 does")

    pods = planned(list(objects_of(case)))

    for index, recorded in enumerate(RECORDING["cases"][seed]):
        devices = [f"{DRIVER}/n/gpu-{at}" for at in dict.fromkeys(re.findall(r"=([\d-]+)", recorded))]
        assert (pods[f"p{index}"].node, pods[f"p{index}"].devices) == ("n" if devices else None, devices)
