"""The data that goes when a claim or a volume is deleted."""

from collections.abc import Iterator
from typing import Literal

from moorage.api.documents import map_at
from moorage.api.findings import Code, Finding, object_path
from moorage.api.meta import Object, OwnerReference
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.manifests import Manifests
from moorage.manifests.documents import text_at, to_plain
from moorage.workloads.kinds import controller_named, kind_of


def data_lost(obj: Object | None, manifests: Manifests) -> str:
    """How to end a sentence about its deletion, or "" if its data stays. None stands for one that the input lacks."""
    volume = manifests.find(PersistentVolume, obj.spec.volume_name) if isinstance(obj, PersistentVolumeClaim) else obj
    raw = manifests.raw(volume) if volume else None
    policy = text_at(raw or b"{}", "spec", "persistentVolumeReclaimPolicy")
    if policy == "Retain":
        return ""
    return "and so is the data on its volume" + ("" if policy else ", unless the reclaim policy is Retain")


def claims_deleted(workload: Object, when: Literal["whenDeleted", "whenScaled"], manifests: Manifests) -> list[str]:
    spec = map_at(to_plain(manifests.raw(workload) or b"{}"), "spec")
    return kind_of(workload).claims_deleted(workload, spec, when)


def scaled_away(removed: list[str], manifests: Manifests) -> Iterator[Finding]:
    """`removed` are the keys of running pods that are gone for good."""
    prefixes: dict[tuple[str, OwnerReference], list[str]] = {}
    for key in removed:
        if (pod := manifests.find(Pod, key)) is None or (owner := pod.metadata.controller) is None:
            continue
        namespace = pod.metadata.namespace
        if (namespace, owner) not in prefixes:
            workload = manifests.find(controller_named(owner.kind).model, f"{namespace}/{owner.name}")
            prefixes[namespace, owner] = claims_deleted(workload, "whenScaled", manifests) if workload else []
        for name in (prefix + pod.metadata.name for prefix in prefixes[namespace, owner]):
            if loss := data_lost(manifests.find(PersistentVolumeClaim, f"{namespace}/{name}"), manifests):
                about = object_path(namespace, PersistentVolumeClaim.kind, name)
                yield Finding(Code.DATA_LOST, about, f"it is deleted as {owner.name} is scaled down, {loss}")
