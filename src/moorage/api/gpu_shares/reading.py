"""Which project's share a pod wants."""

from moorage.api.gpu_shares import kai, vgpu
from moorage.api.gpu_shares.model import Sharing
from moorage.api.gpu_shares.names import POD_ANNOTATIONS
from moorage.api.pod import Pod


def sharing_of(pod: Pod) -> Sharing | None:
    """None also for a pod that says no more than how many whole GPUs it wants."""
    found = [each for each in (kai.sharing(pod), vgpu.volcano_sharing(pod), vgpu.hami_sharing(pod)) if each]
    if not found or (found[0].is_plain and POD_ANNOTATIONS.isdisjoint(pod.metadata.annotations)):
        return None
    first, *others = found
    if pod.spec.node_name:
        return first._replace(fault="") if first.shares else first  # It has its cards, whatever would be refused now.
    if not first.fault and (other := next((each for each in others if not each.is_plain), None)):
        return Sharing(first.project, fault=f"the pod asks both {first.project} and {other.project} for a GPU share")
    return first


def why_not_live(sharing: Sharing) -> str:
    return (
        f"the pod wants a share of a GPU from {sharing.project}, which only {sharing.project}'s own scheduler can "
        "hand to the node; Moorage plans such pods, but does not bind them"
    )
