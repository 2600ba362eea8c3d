"""Claims: what each asks for, what it was given, and which pods use it."""

from collections.abc import Mapping

import msgspec

from moorage.api.devices import (
    MOST_CONSUMERS,
    AllocationResult,
    DeviceClaim,
    ResourceClaim,
    ResourceClaimTemplate,
)
from moorage.state.cache import BoundedCache
from moorage.state.pods import DeviceClaimUse, PodRecord


class Spec(msgspec.Struct, frozen=True, eq=False, gc=False):
    """What a claim asks for. Interned, so that identity stands for equality."""

    devices: DeviceClaim


class Claim:
    """A ResourceClaim, or one that a pod would be given. Only `Devices` changes it."""

    __slots__ = ("assumed", "counted", "is_vacated", "key", "placed", "pods", "shown", "source", "spec", "template")

    def __init__(self, key: str, spec: Spec | None = None, template: str = "") -> None:
        self.key, self.spec, self.template = key, spec, template
        self.source: ResourceClaim | None = None
        self.shown: AllocationResult | None = None
        """As the API server has it."""
        self.assumed: AllocationResult | None = None
        """As it was chosen here. It lasts until the API server shows one, or no placed pod uses the claim."""
        self.is_vacated = False
        """Its last pod has left within a trial, so it counts as its controller would leave it: without devices."""
        self.counted: AllocationResult | None = None
        """The one whose devices are taken."""
        self.pods: dict[PodRecord, None] = {}
        self.placed: dict[PodRecord, None] = {}

    def __repr__(self) -> str:
        return self.key

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def allocation(self) -> AllocationResult | None:
        return self.assumed if self.shown is None or self.is_vacated else self.shown

    def is_released_by(self, pod: PodRecord) -> bool:
        """Whether its controller would deallocate it once this, the last of its placed pods, had ended."""
        consumers = self.source.status.reserved_for if self.source else ()
        if any(each.resource != "pods" for each in consumers):
            return False
        return pod.source is None or any(each.name == pod.name for each in consumers)

    def is_kept_only_for(self, pod: PodRecord) -> bool:
        """Whether the API server shows it reserved for this pod, and for nothing else that is still there."""
        if self.source is None or self.shown is None or self.placed.keys() != {pod} or not self.is_released_by(pod):
            return False
        reserved = {each.uid for each in self.source.status.reserved_for}
        return pod.uid in reserved and not any(each.uid in reserved for each in self.pods if each is not pod)

    def is_full_for(self, pod: PodRecord) -> bool:
        consumers = self.source.status.reserved_for if self.source else ()
        if len(consumers) + len(self.placed) < MOST_CONSUMERS:
            return False
        names = {each.name for each in consumers} | {each.name for each in self.placed}
        return len(names) >= MOST_CONSUMERS and pod.name not in names


class Claims:
    """A named claim has a record while it exists, or while some pod names it."""

    def __init__(self) -> None:
        self.by_key: dict[str, Claim] = {}
        self.of_pod: dict[PodRecord, dict[str, Claim]] = {}
        """By the name of the pod's entry."""
        self.templates: dict[str, Spec] = {}
        self._made_from: dict[str, dict[Claim, None]] = {}
        self._specs: BoundedCache[bytes, Spec] = BoundedCache(4096)
        self._last = Spec(DeviceClaim())

    def spec(self, devices: DeviceClaim) -> Spec:
        if devices != self._last.devices:  # Claims come in runs, and comparing is quicker than encoding.
            key = msgspec.json.encode(devices, enc_hook=_plain)
            self._last = self._specs.get(key) or self._specs.keep(key, Spec(devices))
        return self._last

    def put(self, source: ResourceClaim, *, present: bool) -> Claim:
        claim = self._named(source.key)
        if not present or (claim.source and claim.source.metadata.uid != source.metadata.uid):
            claim.assumed = None
        claim.source = source if present else None
        claim.spec = self.spec(source.spec.devices) if present else None
        claim.shown = source.status.allocation if present else None
        self._drop_if_unused(claim)
        return claim

    def put_template(self, source: ResourceClaimTemplate, *, present: bool) -> list[Claim]:
        """Returns the claims that now ask for something else."""
        spec = self.spec(source.spec.spec.devices) if present and not source.unreadable else None
        if spec:
            self.templates[source.key] = spec
        else:
            self.templates.pop(source.key, None)
        changed = [
            each for each in self._made_from.get(source.key, ()) if each.spec is not spec and not each.allocation
        ]
        for claim in changed:
            claim.spec = spec
        return changed

    def pods_that_read(self, source: ResourceClaim | ResourceClaimTemplate) -> list[PodRecord]:
        if isinstance(source, ResourceClaimTemplate):
            return [pod for claim in self._made_from.get(source.key, ()) for pod in claim.pods]
        return list(self.by_key[source.key].pods) if source.key in self.by_key else []

    def join(self, pod: PodRecord) -> None:
        for use in pod.device_claims:
            self.add(pod, use.entry, self._named(use.key) if use.key else self._from_template(pod, use))

    def add(self, pod: PodRecord, entry: str, claim: Claim) -> None:
        self.of_pod.setdefault(pod, {})[entry] = claim
        claim.pods[pod] = None

    def leave(self, pod: PodRecord) -> list[Claim]:
        """Returns those that were its alone, and have no object."""
        own = []
        for claim in dict.fromkeys(self.of_pod.pop(pod, {}).values()):
            del claim.pods[pod]
            if self.by_key.get(claim.key) is claim:
                self._drop_if_unused(claim)
                continue
            own.append(claim)
            if claim.template:
                del self._made_from[claim.template][claim]
                if not self._made_from[claim.template]:
                    del self._made_from[claim.template]
        return own

    def obstacle(self, pod: PodRecord, *, awaits_controller: bool) -> str:
        """Why the pod cannot be tried yet, in upstream's words."""
        for use in pod.device_claims:
            claim = self.of_pod[pod][use.entry]
            if claim.template and awaits_controller and not pod.is_expected:
                return f'pod "{pod.key}": ResourceClaim not created yet'
            if claim.template and claim.spec is None:
                return f'could not find ResourceClaimTemplate "{claim.template}"'
            if claim.spec is None:
                return f'could not find ResourceClaim "{claim.key}"'
            if (source := claim.source) is None:
                continue
            if source.metadata.deletion_timestamp:
                return f'resourceclaim "{claim.name}" is being deleted'
            if source.unreadable:
                return f"Moorage cannot read ResourceClaim {claim.key}: {source.unreadable}"
            owner = source.metadata.controller if use.template else None
            if owner and (owner.name != pod.name or (pod.uid and owner.uid not in ("", pod.uid))):
                return f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)"
        return ""

    def _named(self, key: str) -> Claim:
        return self.by_key.get(key) or self.by_key.setdefault(key, Claim(key))

    def _from_template(self, pod: PodRecord, use: DeviceClaimUse) -> Claim:
        claim = Claim(f"{pod.key}-{use.entry}", self.templates.get(use.template), use.template)
        self._made_from.setdefault(use.template, {})[claim] = None
        return claim

    def _drop_if_unused(self, claim: Claim) -> None:
        if not claim.pods and claim.source is None:
            del self.by_key[claim.key]


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else repr(value)
