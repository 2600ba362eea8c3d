"""A plan's allocations are the ones that kube-scheduler makes, pod after pod, and its refusals the API server's."""

import re
from copy import deepcopy
from random import Random

import pytest

import moorage
from tests.support import nvidia
from tests.support.builders import node, pod, with_metadata
from tests.support.cluster import ApiError
from tests.support.random_device_clusters import device_cluster
from tests.support.seeds import seeds
from tests.support.selectors import VERDICTS, in_full
from tests.support.upstream import is_pending, placing, populate

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def allocated_to(cluster, stored):
    claims = [cluster.get("ResourceClaim", each["resourceClaimName"]) for each in stored["spec"]["resourceClaims"]]
    results = [each for claim in claims for each in claim["status"]["allocation"]["devices"]["results"]]
    return sorted(f"{each['driver']}/{each['pool']}/{each['device']}" for each in results)


@pytest.mark.parametrize("seed", seeds(4))
def test_each_pod_gets_upstreams_devices_and_the_rest_fit_nowhere(cluster, saved, seed):
    dump = populate(cluster, device_cluster(Random(f"devices-{seed}")))
    pending = {each["metadata"]["name"]: each for each in dump if is_pending(each)}
    saved(dump, {})

    plan = moorage.plan(moorage.load(objects=dump), seed=seed)

    assert sorted(each.name for each in plan.pods) == sorted(pending)
    with placing(cluster, writes_claims=True) as upstream:
        # Nothing is freed, so each pod is decided once, in its turn.
        for each in sorted(plan.pods, key=lambda each: each.name):
            if not each.node:
                verdict = upstream.judge(pending[each.name])
                assert verdict.message, f"{each.name} fits on {sorted(verdict.scores)}, yet: {each.message}"
                continue
            verdict = upstream.place(pending[each.name], each.node)
            totals = {name: sum(scores.values()) for name, scores in verdict.scores.items()}
            assert totals.get(each.node, -1) == max(totals.values(), default=0), f"{each.name}: upstream says {verdict}"
            assert sorted(each.devices) == allocated_to(cluster, pending[each.name]), each.name


def edited(original, changes):
    """A path's steps are separated by dots, and None removes the field."""
    copy = deepcopy(original)
    for path, value in changes.items():
        *steps, last = [int(each) if each.isdigit() else each for each in path.split(".")]
        holder = copy["spec"]
        for step in steps:
            holder = holder[step]
        if value is None:
            del holder[last]
        else:
            holder[last] = value
    return copy


def named(*names, **fields):
    return [{"name": each, **fields} for each in names]


ONE = {"deviceClassName": nvidia.GPUS}
REQUEST, EXACTLY, DEVICE = "devices.requests.0", "devices.requests.0.exactly", "devices.0"
TERM = {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}
OPAQUE = {"driver": nvidia.GPUS, "parameters": {"a": 1}}
CLAIMS = [
    *({f"{EXACTLY}.count": each} for each in (-1, 0, 1, 33)),
    *({f"{EXACTLY}.deviceClassName": each} for each in (None, "GPU", "a_b", "absent")),
    *({f"{REQUEST}.name": each} for each in (None, "GPU", "a.b", "a" * 63, "a" * 64)),
    {f"{EXACTLY}.allocationMode": "All"},
    {f"{EXACTLY}.allocationMode": "All", f"{EXACTLY}.count": None},
    {EXACTLY: None},
    {f"{REQUEST}.firstAvailable": named("a", **ONE)},
    *({EXACTLY: None, f"{REQUEST}.firstAvailable": named(*each, **ONE)} for each in ("ab", "aa", "abcdefghi")),
    *({"devices.requests": named(*each, exactly=ONE)} for each in ("", "ab", "aa", [f"r{n}" for n in range(33)])),
    *({"devices.constraints": [{"matchAttribute": each}]} for each in ("a.b/c", "model", "a.b/c-d", "A.b/c")),
    {"devices.constraints": [{}]},
    *(
        {"devices.constraints": [{"matchAttribute": nvidia.ROOT, "requests": each}]}
        for each in (["gpu"], ["gpus"], ["gpu/a"], ["gpu", "gpu"])
    ),
    *({"devices.config": [each]} for each in ({}, {"opaque": OPAQUE}, {"opaque": OPAQUE, "requests": ["other"]})),
    *({f"{EXACTLY}.selectors": [each]} for each in ({}, {"cel": {}})),
]
SLICES = [
    *({"driver": each} for each in (None, "GPU.example.com", "a/b")),
    *({"pool.name": each} for each in (None, "a/b", "a//b", "A")),
    *({"pool.resourceSliceCount": each} for each in (None, 2)),
    *({"pool.generation": each} for each in (None, -1)),
    {"nodeName": None},
    {"allNodes": True},
    {"nodeName": None, "allNodes": True},
    *({"nodeName": None, "nodeSelector": {"nodeSelectorTerms": [TERM] * each}} for each in (1, 2)),
    *({"devices": named(*each)} for each in ("", "ab", "aa", "A", *([f"d{n}" for n in range(m)] for m in (128, 129)))),
    *({f"{DEVICE}.attributes": {each: {"int": 0}}} for each in ("_a", "a-b", "1a", "a" * 32, "a" * 33, "a.b/c", "/c")),
    *(
        {f"{DEVICE}.attributes.x": each}
        for each in ({}, {"bool": False}, {"int": 1, "bool": True}, {"string": "a" * 64}, {"string": "é" * 33})
    ),
    *({f"{DEVICE}.attributes.x": {"version": each}} for each in ("1.2.3-a+b", "1.2", "v1.2.3", "550.54.03")),
    *({f"{DEVICE}.attributes": {f"a{n}": {"int": n} for n in range(each)}} for each in (31, 32)),
    {f"{DEVICE}.capacity": {"a-b": {"value": 1}}},
]
CLASSES = [{"selectors": None}, {"config": [{}]}, {"config": [{"opaque": OPAQUE}]}, {"selectors.0.cel.expression": "a"}]
CLAIM, TEMPLATE = {"resourceClaimName": "a"}, {"resourceClaimTemplateName": "a"}
ENTRIES = [named("a", **CLAIM), named("a"), named("a", **CLAIM, **TEMPLATE), named(*"aa", **CLAIM), named("A", **CLAIM)]


def server_refuses(cluster, manifest):
    try:
        cluster.call("POST", f"{cluster.path(manifest['kind'])}?dryRun=All", manifest)
    except ApiError as error:
        assert error.status == 422, error
        return True
    return False


def disagreements(cluster, manifests):
    manifests = [with_metadata(each, name=f"m{number}") for number, each in enumerate(manifests)]
    plan = moorage.plan(moorage.load(objects=[node("n"), *manifests]))
    ours = {each.object.rpartition("/")[2] for each in plan.findings if "is invalid" in each.message}
    theirs = {each["metadata"]["name"] for each in manifests if server_refuses(cluster, each)}
    assert 0 < len(theirs) < len(manifests)
    return [each["spec"] for each in manifests if each["metadata"]["name"] in ours ^ theirs]


def test_a_plan_refuses_the_objects_that_the_server_does(cluster):
    claims = [edited(nvidia.device_claim("c"), each) for each in CLAIMS]
    manifests = [
        *claims,
        *(edited(nvidia.template(), {"spec": each["spec"]}) for each in claims[:5]),
        *(edited(nvidia.gpus("n", 1), each) for each in SLICES),
        *(edited(nvidia.classes()[1], each) for each in CLASSES),
        *(pod("p", resourceClaims=each) for each in ENTRIES),
    ]
    assert disagreements(cluster, manifests) == []


def test_the_server_takes_no_selector_that_the_recording_calls_refused(cluster):
    """So the recording of a later library holds for this server. It lacks a field and some functions of lists."""
    selecting = {
        short: nvidia.device_claim("c", selectors=[{"cel": {"expression": in_full(short)}}]) for short in VERDICTS
    }
    theirs = {short for short, claim in selecting.items() if server_refuses(cluster, claim)}
    recorded = {short for short, verdict in VERDICTS.items() if isinstance(verdict, dict)}
    assert recorded <= theirs
    assert [short for short in theirs - recorded if not re.search("allowMultiple|lists.range|sort", short)] == []
