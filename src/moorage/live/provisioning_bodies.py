"""A gang's ProvisioningRequest and its PodTemplates. The same need gives the same names, in any process."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.api.config.arguments import GangArgs
from moorage.api.documents import Body, maps_in
from moorage.api.gangs.model import GangKey
from moorage.api.pod import PodAffinityTerm, PodSpec
from moorage.api.provisioning import MOST_POD_SETS
from moorage.api.selectors import LabelSelector
from moorage.gangs.wanted_room import Closeness, WantedPod
from moorage.manifests.overlay import to_fields

GANG, SCHEDULER = "moorage.dev/gang", "moorage.dev/scheduler"
"""Labels that hold digests, since a gang's name may be too long for a label."""
_TOGETHER = "moorage.dev/together-"
_MOST_OWNERS = 8


class Order(NamedTuple):
    name: str
    request: Body
    """Without its apiVersion, which is the server's to choose."""
    templates: list[Body]


def digest(*values: object) -> str:
    return blake2b(msgspec.json.encode(values, order="deterministic"), digest_size=6).hexdigest()


def gang_digest(gang: GangKey) -> str:
    return digest(gang.kind.api_version.partition("/")[0], gang.kind.kind, gang.namespace, gang.name)


def order_for(gang: GangKey, scheduler_name: str, wanted: Sequence[WantedPod], args: GangArgs) -> Order:
    sets = _pod_sets(wanted)
    if len(sets) > MOST_POD_SETS:  # Each part that lies together is a set of its own, so only the gang's rule is kept.
        shared = set.intersection(*(set(each.closeness) for each in wanted))
        sets = _pod_sets([each._replace(closeness=tuple(sorted(shared))) for each in wanted])
    counts = {key: sum(each.copies for each in pods) for key, pods in sets.items()}
    stem = re.sub("[^a-z0-9]+", "-", gang.name.lower())[:40].strip("-") or "gang"
    name = f"{stem}-{digest(gang_digest(gang), counts, args.provisioning_class_name, args.provisioning_parameters)}"
    # Not every gang has an object of its own, but each has pods, and these go with whatever made them.
    owners = [each.pod.metadata for each in wanted if each.pod.metadata.uid][:_MOST_OWNERS]
    metadata = {
        "labels": {GANG: gang_digest(gang), SCHEDULER: digest(scheduler_name)},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": each.name, "uid": each.uid} for each in owners],
    }
    names = {key: f"{name}-{number}" for number, key in enumerate(sorted(sets))}
    spec = {
        "provisioningClassName": args.provisioning_class_name,
        "parameters": args.provisioning_parameters,
        "podSets": [{"podTemplateRef": {"name": each}, "count": counts[key]} for key, each in names.items()],
    }
    templates = [
        {"metadata": metadata | {"name": each}, "template": _template(name, sets[key])} for key, each in names.items()
    ]
    return Order(name, {"metadata": metadata | {"name": name}, "spec": spec}, templates)


def _pod_sets(wanted: Sequence[WantedPod]) -> dict[str, list[WantedPod]]:
    """Pods are alike whatever their volumes, since each may have a token or a claim under a name of its own."""
    sets: dict[str, list[WantedPod]] = {}
    for each in wanted:
        sets.setdefault(digest(replace(each.pod.spec, volumes=()), each.closeness), []).append(each)
    return sets


def _template(request: str, alike: Sequence[WantedPod]) -> Body:
    """Only what scheduling reads, so no environment is copied, and only the labels and claims that all share."""
    first, closeness = alike[0].pod, alike[0].closeness
    labels = dict(set.intersection(*(set(each.pod.metadata.labels.items()) for each in alike)))
    labels |= {f"{_TOGETHER}{each.number}": request for each in closeness if not each.value}
    claims = (each for each in first.spec.volumes if each.persistent_volume_claim or each.ephemeral)
    shared = tuple(volume for volume in claims if all(volume in each.pod.spec.volumes for each in alike))
    spec = to_fields(_confined(replace(first.spec, volumes=shared, resource_claims=()), request, closeness))
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        container.get("resources", {}).pop("claims", None)
    for each in maps_in([spec.get("affinity"), spec.get("topologySpreadConstraints")]):
        # Admission has put them into the selector, and a template may not have a key in both.
        each.pop("matchLabelKeys", None)
        each.pop("mismatchLabelKeys", None)
    return {"metadata": {"labels": labels}, "spec": spec}


def _confined(spec: PodSpec, request: str, closeness: Sequence[Closeness]) -> PodSpec:
    """Without this, an autoscaler would find room for the pods all over the cluster, and add no node."""
    together = (
        PodAffinityTerm(each.label, LabelSelector({f"{_TOGETHER}{each.number}": request}))
        for each in closeness
        if not each.value
    )
    near = replace(spec.affinity.pod_affinity, required=(*spec.affinity.pod_affinity.required, *together))
    selector = spec.node_selector | {each.label: each.value for each in closeness if each.value}
    return replace(spec, node_selector=selector, affinity=replace(spec.affinity, pod_affinity=near))
