"""What webhooks will do to a new pod, as far as the pods that they have already seen can tell.

A workload's newest pod is held against the template that it was made from, and the difference goes to the new one.
A well-known injector also follows its switches, and its sidecar may be taken from a neighbour in the namespace.
"""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.injectors import INJECTORS, Injector
from moorage.api.meta import Object
from moorage.api.pod import DEFAULT_SCHEDULER, Pod, PodSpec, PodTemplate
from moorage.api.policy import Namespace, PriorityClass, RuntimeClass
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.admission import additions
from moorage.workloads.admission.additions import container_names
from moorage.workloads.admission.defaults import with_defaults
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, kind_of
from moorage.workloads.kinds.making import is_made_from

SIDECARS = {name: each for each in INJECTORS for name in each.containers}


class _Precedent(NamedTuple):
    pod: Pod
    asked: PodTemplate | None
    """What it was made from, if that is known."""


class Injection:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._namespaces: dict[str, dict[Injector, list[Pod]]] = {}
        self._precedents: dict[Hashable, _Precedent | None] = {}

    def marks(self, pod: Pod) -> Hashable:
        """What besides its spec and its owner decides what it gets."""
        if not (injected := self._injected(pod)):
            return None
        return tuple((each.switch(pod.metadata), *each.size(pod.metadata).items()) for each in injected)

    def added_to(self, spec: PodSpec, pod: Pod, *, has_limit_ranges: bool) -> PodSpec:
        """`spec` is the pod's, with its defaults. What the input's own policies add is left to them."""
        precedent = self._precedent(pod)
        if precedent and precedent.asked:
            model, asked = precedent.pod.spec, with_defaults(precedent.asked.spec)
            if not has_limit_ranges:
                spec = additions.with_resources(spec, model, asked)
            if not asked.runtime_class_name:
                spec = additions.with_tolerations(spec, model, asked)
                if additions.are_steered_alike(spec, asked) and not _is_in_group(pod):
                    spec = additions.with_steering(spec, precedent.pod, asked)
            if not _is_in_group(pod):
                spec = additions.with_rules_among_pods(spec, pod, precedent.pod, asked)
            spec = self._with_names(spec, precedent.pod, asked)
            spec = additions.with_claims(spec, model, asked, partial(self._is_shared, pod.metadata.namespace))
            extra = container_names(model) - container_names(asked) - SIDECARS.keys()
            spec = additions.with_containers(spec, model, extra)
        for injector in self._injected(pod):
            if self._is_due(injector, pod, precedent) and (donor := self._donor(injector, pod, precedent)):
                spec = additions.with_containers(spec, donor.spec, set(injector.containers))
        return spec

    def unknown(self, pod: Pod) -> str:
        precedent = self._precedent(pod)
        return "; ".join(
            f"{each.name} will inject {each.containers[0]}, and no running pod shows its size"
            for each in INJECTORS
            if self._is_due(each, pod, precedent) and self._donor(each, pod, precedent) is None
        )

    def _with_names(self, spec: PodSpec, model: Pod, asked: PodSpec) -> PodSpec:
        """With the classes and the scheduler that the model got, where neither template names one."""
        got, find = model.spec, self._inventory.find
        if got.priority_class_name and not (spec.priority_class_name or asked.priority_class_name):
            found = find(PriorityClass, "", got.priority_class_name)
            # The server itself gives out the default class, which a file may change.
            stored = self._as_stored(found) if found else None
            if isinstance(stored, PriorityClass) and not stored.global_default:
                spec = replace(spec, priority_class_name=got.priority_class_name)
        if got.runtime_class_name and not (spec.runtime_class_name or asked.runtime_class_name):
            runtime = find(RuntimeClass, "", got.runtime_class_name)
            if runtime and self._as_stored(runtime) == runtime and additions.are_steered_alike(spec, asked):
                spec = replace(spec, runtime_class_name=got.runtime_class_name)
        if spec.scheduler_name == asked.scheduler_name == DEFAULT_SCHEDULER != got.scheduler_name:
            owner = self._inventory.owner_of(model)
            if owner and not kind_of(owner).default_scheduler:
                spec = replace(spec, scheduler_name=got.scheduler_name)
        return spec

    def _is_shared(self, namespace: str, name: str) -> bool:
        claim = self._inventory.find(PersistentVolumeClaim, namespace, name)
        return claim is not None and not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.spec.access_modes)

    def _is_due(self, injector: Injector, pod: Pod, precedent: _Precedent | None) -> bool:
        if _has(injector, pod.spec) or (injector.spares_host_network and pod.spec.host_network):
            return False
        if (own := injector.switch(pod.metadata)) is not None:
            return own
        if namespace := self._inventory.find(Namespace, "", pod.metadata.namespace):
            if (said := injector.switch(namespace.metadata, of_namespace=True)) is not None:
                return said
            if injector.switch(self._as_stored(namespace).metadata, of_namespace=True):
                return False  # A file has taken the switch away.
        if precedent is None or not _has(injector, precedent.pod.spec):
            return False
        asked = precedent.asked
        return asked is None or not (_has(injector, asked.spec) or injector.switch(asked.metadata))

    def _donor(self, injector: Injector, pod: Pod, precedent: _Precedent | None) -> Pod | None:
        """A pod whose sidecar was sized as this one's will be."""
        size = injector.size(pod.metadata)
        if precedent and _has(injector, precedent.pod.spec):
            asked = precedent.asked or precedent.pod
            if injector.size(asked.metadata) == size:
                return precedent.pod
        # A gateway is the proxy alone, and is sized by its own template.
        meshed = (
            each
            for each in self._injected(pod).get(injector, ())
            if any(container.name not in injector.containers for container in each.spec.containers)
        )
        return next((each for each in meshed if injector.size(each.metadata) == size), None)

    def _injected(self, pod: Pod) -> dict[Injector, list[Pod]]:
        """The stored pods of its namespace that have a sidecar, the newest first."""
        namespace = pod.metadata.namespace
        if namespace not in self._namespaces:
            injected = self._namespaces[namespace] = {}
            for each in self._inventory.newest_with(namespace, SIDECARS):
                for injector in {SIDECARS[name] for name in container_names(each.spec) & SIDECARS.keys()}:
                    injected.setdefault(injector, []).append(each)
        return self._namespaces[namespace]

    def _precedent(self, pod: Pod) -> _Precedent | None:
        owner = pod.metadata.controller
        if owner is None:
            return None
        names = frozenset(container_names(pod.spec))
        key = pod.metadata.namespace, owner, names
        if key not in self._precedents:
            siblings = self._inventory.newest_siblings(pod)
            model = max(siblings, key=lambda each: len(names & container_names(each.spec)), default=None)
            self._precedents[key] = _Precedent(model, self._template_of(model)) if model else None
        return self._precedents[key]

    def _template_of(self, pod: Pod) -> PodTemplate | None:
        owner, history = self._inventory.owner_of(pod), self._inventory.history
        if owner is None or pod.unreadable:
            return None
        kind, stored = kind_of(owner), self._as_stored(owner)
        latest = history.update_revision(owner) if history else ""
        if latest and pod.metadata.labels.get(kind.revision_label, latest) != latest:
            return None
        names = container_names(pod.spec)
        fitting = (
            each
            for each in kind.templates(stored)
            # A manifest need not be what the pod was made from.
            if (is_made_from(each, pod) if stored.is_new else container_names(each.spec) <= names)
        )
        return max(fitting, key=lambda each: (is_made_from(each, pod), len(container_names(each.spec))), default=None)

    def _as_stored(self, obj: Object) -> Object:
        history = self._inventory.history
        return (history.earlier(obj) if history else None) or obj


def _has(injector: Injector, spec: PodSpec) -> bool:
    return not container_names(spec).isdisjoint(injector.containers)


def _is_in_group(pod: Pod) -> bool:
    """Its controller may confine each group to a domain of its own."""
    return any(kind.group_label in pod.metadata.labels for kind in KINDS.values())
