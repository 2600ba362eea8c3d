"""Pods in a form in which a real controller's can be recorded, and compared with those that a plan predicts."""

import json

import msgspec

from moorage.api.decoding import decode
from moorage.api.pod import Pod
from moorage.api.requests import pod_requests
from moorage.workloads.preparation import prepare
from tests.workloads.documents import typed

_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def made(pods, keys):
    """Of pods that a server lists. `keys` are the labels and annotations that matter."""
    return _summaries([decode(json.dumps(each).encode(), Pod) for each in pods], keys)


def predicted(documents, keys, *, deferred=True):
    """Of the pods that a plan makes for these objects, with or without those that their controller makes later."""
    prepared = prepare(typed(documents))
    assert not prepared.refused
    pods = [each for each in prepared.objects if type(each) is Pod and each.is_new]
    return _summaries([each for each in pods if deferred or each.key not in prepared.deferred], keys)


def _summaries(pods, keys):
    return sorted((_summary(pod, keys) for pod in pods), key=lambda each: json.dumps(each, sort_keys=True))


def _summary(pod, keys):
    meta, spec = pod.metadata, pod.spec
    stem, _, last = meta.name.rpartition("-")
    is_generated = meta.generate_name or (pod.is_new and last[:1] == "p" and last[1:].isdecimal())
    marks = meta.annotations | meta.labels
    summary = {
        "name": f"{stem}-*" if is_generated else meta.name,
        "marks": {key: marks[key] for key in sorted(keys) if key in marks},
        "requests": dict(sorted(pod_requests(spec).items())),
        "nodeSelector": dict(sorted(spec.node_selector.items())),
        "tolerations": sorted(each.key for each in spec.tolerations if each.key not in _DEFAULT_TOLERATIONS),
        "nodeAffinity": json.loads(msgspec.json.encode(spec.affinity.node_affinity)),
        "claims": sorted(
            each.persistent_volume_claim.claim_name for each in spec.volumes if each.persistent_volume_claim
        ),
        "scheduler": "" if spec.scheduler_name == "default-scheduler" else spec.scheduler_name,
        "priorityClass": spec.priority_class_name,
    }
    return {key: value for key, value in summary.items() if value}
