"""NVIDIA's ComputeDomain, whose controller makes a claim template through which pods share memory over NVLink."""

from moorage.api.meta import Model, Object
from moorage.api.pod import Named

CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"


class Channel(Model, frozen=True):
    resource_claim_template: Named = Named()


class ComputeDomainSpec(Model, frozen=True):
    channel: Channel = Channel()


class ComputeDomain(Object, frozen=True):
    api_version, kind, plural = "resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains"

    spec: ComputeDomainSpec = ComputeDomainSpec()


COMPUTE_DOMAINS: tuple[type[Object], ...] = (ComputeDomain,)
"""Only files are read for them: in a cluster, the template has been made."""
