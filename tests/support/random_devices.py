"""Seeded slices for one node and claims for a run of pods, as manifests, and the allocator's way through them."""

import random
import re

from moorage.api import devices as api
from moorage.api.decoding import convert
from moorage.devices.allocator import Allocator
from moorage.devices.model import Device, Draw, SelectorFailure, Usage
from moorage.devices.translation import claim_of, sort_of

DRIVER = "gpu.example.com"
_POLICIES = (
    None,
    None,
    {"default": "2", "validValues": ["2", "4", "5"]},
    {"default": "1", "validRange": {"min": "1", "max": "5", "step": "2"}},
    {"default": "0", "validRange": {"min": "0"}},
)


def selector(name, value):
    return {"cel": {"expression": f'device.attributes["{DRIVER}"].{name} == "{value}"'}}


def matcher(option, sort):
    """Understands what `selector` writes. Every class accepts every device."""
    for index, expression in enumerate(option.selectors):
        name, value = re.search(r'\.(\w+) == "(.*)"', expression).groups()
        if f"{DRIVER}/{name}" not in sort.attributes:
            return SelectorFailure(f"selector #{index}: CEL runtime error: no such key: {name}")
        if sort.attributes[f"{DRIVER}/{name}"] != value:
            return False
    return True


def random_case(seed, most_devices=8, most_count=3, most_requests=3):
    """The devices come in groups, and most groups are alike, as on real nodes."""
    rng = random.Random(seed)
    features = {name for name in ("shares", "counters", "taints", "gaps", "admin", "all") if rng.random() < 0.3}
    size = rng.randint(1, 4)
    usual = [_device(rng, features) for _ in range(rng.randint(1, size))]
    groups = rng.randint(1, most_devices // size)
    devices = []
    for group in range(groups):
        for index in range(size):
            device, draws = usual[index % len(usual)] if rng.random() < 0.9 else _device(rng, features)
            attributes = {**device["attributes"], "root": {"string": f"pci{group}"}, "numa": {"int": group // 2}}
            if "gaps" in features and rng.random() < 0.15:
                attributes["numa"] = {"bool": bool(group // 2)}
                attributes.pop(rng.choice(["model", "root", "root", ""]), None)
            devices.append({**device, "name": f"gpu-{group}-{index}", "attributes": attributes})
            if draws:
                devices[-1]["consumesCounters"] = [{"counterSet": f"card-{group}", "counters": draws}]
    if rng.random() < 0.3:
        rng.shuffle(devices)
    counters = {"cores": {"value": str(rng.randint(2, 6))}, "memory": {"value": str(rng.randint(2, 6))}}
    sets = [{"name": f"card-{group}", "counters": counters} for group in range(groups)]
    spec = {"driver": DRIVER, "nodeName": "n", "pool": {"name": "n", "generation": 1, "resourceSliceCount": 2}}
    return {
        "slices": [
            {"metadata": {"name": "devices"}, "spec": {**spec, "devices": devices}},
            {"metadata": {"name": "counters"}, "spec": {**spec, "sharedCounters": sets}},
        ],
        "pods": [
            [_claim(rng, features, f"c{n}", most_count, most_requests) for n in range(rng.choice([1, 1, 2, 3]))]
            for _ in range(4)
        ],
    }


def _device(rng, features):
    device = {"attributes": {"model": {"string": rng.choice("ab")}}}
    if "shares" in features:
        device["capacity"] = {"memory": {"value": rng.choice(["6", "8"])}, "power": {"value": "6"}}
        if "gaps" in features and rng.random() < 0.3:
            del device["capacity"]["power"]
        if rng.random() < 0.8:
            device["allowMultipleAllocations"] = True
            for capacity in device["capacity"].values():
                if policy := rng.choice(_POLICIES):
                    capacity["requestPolicy"] = policy
    if "taints" in features and rng.random() < 0.4:
        effect = rng.choice(["NoSchedule", "NoExecute", "None"])
        device["taints"] = [{"key": "fault", "value": rng.choice("xy"), "effect": effect}]
    names = rng.sample(["cores", "memory"], rng.choice([0, 1, 2, 2])) if "counters" in features else []
    return device, {name: {"value": str(rng.randint(1, 3))} for name in names}


def _claim(rng, features, name, most_count, most_requests):
    requests, names = [], []
    for index in range(rng.choice([1, *range(1, most_requests + 1)])):
        request = {"name": f"r{index}"}
        names.append(request["name"])
        if rng.random() < 0.25:
            request["firstAvailable"] = [{"name": sub, **_wanted(rng, features, most_count)} for sub in "xy"]
            names.append(f"r{index}/{rng.choice('xy')}")
        else:
            request["exactly"] = _wanted(rng, features, most_count)
            if "admin" in features and rng.random() < 0.3:
                request["exactly"]["adminAccess"] = True
        requests.append(request)
    constraints = [
        {
            rng.choice(["matchAttribute", "matchAttribute", "distinctAttribute"]): f"{DRIVER}/{attribute}",
            "requests": rng.sample(names, rng.randint(0, len(names))),
        }
        for attribute in rng.sample(["root", "numa", "model"], rng.choice([0, 0, 1, 1, 2]))
    ]
    return {
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"devices": {"requests": requests, "constraints": constraints}},
    }


def _wanted(rng, features, most_count):
    wanted = {"deviceClassName": "gpu", "allocationMode": "All"}
    if "all" not in features or rng.random() < 0.75:
        wanted |= {"allocationMode": "ExactCount", "count": rng.choice([1, 1, *range(1, most_count + 1)])}
    if rng.random() < 0.3:
        wanted["selectors"] = [selector("model", rng.choice("ab"))]
    if "shares" in features:
        names = rng.sample(["memory", "power"], rng.choice([0, 1, 2, 2, 2]))
        wanted["capacity"] = {"requests": {name: str(rng.choice([1, 1, 2, 2, 3, 4, 7])) for name in names}}
    if "taints" in features and rng.random() < 0.5:
        wanted["tolerations"] = [
            rng.choice([{"operator": "Exists"}, {"key": "fault", "value": "x"}])
            | rng.choice([{}, {"effect": "NoSchedule"}])
        ]
    return wanted


def node_of(case):
    """The devices' names, the devices, and their usage when nothing is held."""
    slices = [convert(each["spec"], api.ResourceSliceSpec) for each in case["slices"]]
    counters = {
        (counter_set.name, name): counter.value
        for each in slices
        for counter_set in each.shared_counters
        for name, counter in counter_set.counters.items()
    }
    listed = [device for each in slices for device in each.devices]
    devices = [
        Device(
            sort_of(DRIVER, device),
            tuple(
                Draw(list(counters).index((consumed.counter_set, name)), counter.value)
                for consumed in device.consumes_counters
                for name, counter in consumed.counters.items()
            ),
        )
        for device in listed
    ]
    return [device.name for device in listed], devices, Usage(counters=tuple(counters.values()))


def allocator_of(claims):
    return Allocator([claim_of(convert(claim["spec"]["devices"], api.DeviceClaim)) for claim in claims], matcher)
