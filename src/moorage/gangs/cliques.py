"""The pods of one of NVIDIA's ComputeDomains reach each other over NVLink only within one clique."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorage.api.compute_domains import CHANNEL_CLASS
from moorage.api.gangs.model import GangSpec
from moorage.gangs.roles import Context
from moorage.state.pods import Gang, PodRecord

CLIQUE = "nvidia.com/gpu.clique"
Channels = Mapping[PodRecord, str]
"""For the pods that must share a clique, the claim template of their ComputeDomain."""


def within_cliques(
    context: Context, spec: GangSpec, pending: Sequence[PodRecord], gang: Gang | None = None
) -> tuple[GangSpec, Channels]:
    """The gang's own rule says it where it can. It cannot beside a launcher that has no channel, for example."""
    if context.cluster.devices is None:
        return spec, {}
    members = [*(gang.placed if gang else ()), *pending]
    channels = _channels(context, members)
    if len(channels) == len(members) and len(set(channels.values())) == 1 and spec.shared_label in ("", CLIQUE):
        return replace(spec, shared_label=CLIQUE), {}
    return spec, channels


def _channels(context: Context, members: Sequence[PodRecord]) -> Channels:
    cluster, channels = context.cluster, dict[PodRecord, str]()
    devices = cluster.open_devices()
    for pod in members:
        for use in pod.device_claims:
            spec = devices.claims.of_pod[pod][use.entry].spec
            options = (each for request in spec.devices.requests for _, each in request.alternatives) if spec else ()
            if any(each.device_class_name == CHANNEL_CLASS for each in options):
                channels[pod] = (use.template or use.key).partition("/")[2]
    # The driver also runs where there is no fabric, and there a ComputeDomain has nothing to stay within.
    for name, pod in {name: pod for pod, name in channels.items() if not pod.node}.items():
        if not (context.profile.judge(pod).could_ever_pass() & ~cluster.nodes.by_label(CLIQUE).missing).any():
            channels = {other: own for other, own in channels.items() if own != name}
    return channels
