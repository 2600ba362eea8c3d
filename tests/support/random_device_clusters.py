"""Seeded clusters whose pods compete for devices. Each pool is one slice, so upstream's order of devices is fixed."""

from tests.support.builders import document, node, pod

VERSION = "resource.k8s.io/v1"
GPUS, NICS, SHARED = "gpu.example.com", "nic.example.com", "fabric.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
_OWN, _MEMORY = f"device.attributes['{GPUS}']", f"device.capacity['{GPUS}'].memory"
_MODELS = [("small", "16Gi", "7.5.0"), ("medium", "40Gi", "8.0.0"), ("large", "81559Mi", "9.0.0-rc.1")]
_SELECTORS = [
    f"{_OWN}.model != 'small'",
    f"{_OWN}.model.upperAscii().matches('^(SM|LA)')",
    f"{_OWN}.index % 2 == 0",
    f"{_OWN}.?cooled.orValue(false) || {_OWN}.index > 2",
    f"{_OWN}.exists(name, name == 'cooled')",
    f"{_OWN}.generation.isLessThan(semver('9.0.0'))",
    f"cel.bind(gpu, {_OWN}, sets.contains([0, 1, 2, 5], [gpu.index]) && gpu.generation.major() >= 8)",
    f"{_MEMORY}.add(quantity('1Gi')).isGreaterThan(quantity('42G'))",
    "!has(device.attributes['nobody.example.com'].broken)",
]


def device_cluster(rng):
    objects = [_object("DeviceClass", each, _selecting(f"device.driver == '{each}'")) for each in (GPUS, NICS, SHARED)]
    for number in range(rng.randint(3, 5)):
        host, roots = f"n{number}", rng.choice([1, 2, 3])
        objects.append(node(host, rng.choice([8, 16, 64]), "256Gi", labels={"rack": f"r{number % 2}"}))
        models = rng.sample(_MODELS, rng.choice([1, 1, 2]))
        gpus = [_gpu(rng, index, rng.choice(models), roots) for index in range(rng.choice([2, 4, 6]))]
        nics = [{"name": f"nic-{n}", "attributes": {ROOT: {"string": f"pci{rng.randrange(3)}"}}} for n in range(3)]
        objects += [_slice(GPUS, host, gpus, nodeName=host), _slice(NICS, host, nics, nodeName=host)]
    in_rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r1"]}]}]}
    reach = rng.choice([{"allNodes": True}, {"nodeSelector": in_rack}])
    objects.append(_slice(SHARED, "fabric", [{"name": f"port-{n}"} for n in range(3)], **reach))
    claims = []
    for number in range(16):
        own = [_claim(rng, f"p{number:02}-{n}") for n in range(rng.choice([1, 1, 1, 2]))]
        used = own[1:] + rng.sample(claims, 1) if claims and rng.random() < 0.2 else own
        claims += own
        entries = [{"name": f"c{n}", "resourceClaimName": each["metadata"]["name"]} for n, each in enumerate(used)]
        objects.append(pod(f"p{number:02}", rng.choice([1, 1, 4]), resourceClaims=entries))
    return objects + claims


def _object(kind, name, spec, namespace=None):
    return document(VERSION, kind, name, namespace, spec=spec)


def _selecting(*expressions):
    return {"selectors": [{"cel": {"expression": each}} for each in expressions]}


def _slice(driver, pool, devices, **reach):
    spec = {"driver": driver, "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}, "devices": devices}
    return _object("ResourceSlice", f"{pool}-{driver}", spec | reach)


def _gpu(rng, index, model, roots):
    name, memory, generation = model
    attributes = {"model": {"string": name}, "index": {"int": index}, "generation": {"version": generation}}
    attributes[ROOT] = {"string": f"pci{index % roots}"}
    if rng.random() < 0.6:
        attributes["cooled"] = {"bool": rng.random() < 0.7}
    return {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def _gpus_wanted(rng, may_be_all):
    amount = {"allocationMode": "All"} if may_be_all and rng.random() < 0.15 else {"count": rng.choice([1, 1, 1, 2, 3])}
    return {"deviceClassName": GPUS, **amount, **_selecting(*rng.sample(_SELECTORS, rng.choice([0, 1, 1, 2])))}


def _claim(rng, name):
    # Upstream gives an error where a constraint on `All` cannot hold.
    is_constrained = rng.random() < 0.4
    if rng.random() < 0.25:
        # Past its first device, upstream takes a later alternative with `All` for the first alternative.
        best, other = _gpus_wanted(rng, not is_constrained), _gpus_wanted(rng, False)
        requests = [{"name": "gpu", "firstAvailable": [{"name": "best", **best}, {"name": "other", **other}]}]
    else:
        requests = [{"name": "gpu", "exactly": _gpus_wanted(rng, not is_constrained)}]
    if more := rng.choice([None, None, None, GPUS, NICS, SHARED]):
        wanted = _gpus_wanted(rng, False) if more == GPUS else {"deviceClassName": more}
        requests.append({"name": "more", "exactly": wanted})
    constraint = {"matchAttribute": ROOT, "requests": ["gpu"] if more == SHARED else []}
    devices = {"requests": requests, "constraints": [constraint] if is_constrained else []}
    return _object("ResourceClaim", name, {"devices": devices}, "default")
