"""The new pods that a webhook will or may enlarge, by an amount that no running pod shows."""

from collections.abc import Iterator
from functools import cached_property

from moorage.api.decoding import decode
from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding
from moorage.api.injectors import INJECTORS
from moorage.api.meta import Labels, Model, ObjectMeta
from moorage.api.pod import Pod
from moorage.api.policy import NAMESPACE_NAME, Namespace
from moorage.api.selectors import LabelSelector, compile_selector
from moorage.manifests import Other
from moorage.manifests.causes import describe
from moorage.planning.failures import owner_path
from moorage.planning.world import InputWorld

_POD_SWITCHES = frozenset(key for each in INJECTORS for key in each.switches)


class _Rule(Model, frozen=True):
    api_groups: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()

    @property
    def takes_new_pods(self) -> bool:
        wanted = (
            (self.api_groups, {"", "*"}),
            (self.operations, {"CREATE", "*"}),
            (self.resources, {"pods", "*", "*/*"}),
        )
        return all(not names.isdisjoint(given) for given, names in wanted)


class _Webhook(Model, frozen=True):
    name: str = ""
    rules: tuple[_Rule, ...] = ()
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()

    @property
    def is_well_known(self) -> bool:
        """Admission knows which pods those change. Most are sent every pod, and change few."""
        return any(each.name.lower() in self.name for each in INJECTORS)

    def matches(self, pod: Pod, namespace: Labels) -> bool:
        selectors = (self.namespace_selector, namespace), (self.object_selector, pod.metadata.labels)
        return all(compile_selector(selector).matches(labels) for selector, labels in selectors)


class _Webhooks(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    webhooks: tuple[_Webhook, ...] = ()


def injection_doubts(world: InputWorld) -> Iterator[Finding]:
    """Raises InputError for a webhook's configuration that cannot be read."""
    doubter, seen, found = _Doubter(world), set[object](), dict[str, Finding]()
    for pod in doubter.suspects():
        # A workload's pods of one template are alike.
        meta = pod.metadata
        if (key := (meta.namespace, meta.controller or meta.name, id(pod.spec))) not in seen:
            seen.add(key)
            about = owner_path(pod, world)
            if message := world.prepared.admission.unknown_injection(pod) or doubter.unknown_webhook(pod, about):
                found.setdefault(about, Finding(Code.INJECTION, about, message))
    yield from found.values()


class _Doubter:
    def __init__(self, world: InputWorld) -> None:
        self._world = world
        self._namespaces = {each.key: each.metadata for each in world.prepared.inventory.all(Namespace)}
        configurations = (_read(each) for each in world.manifests.others if each.kind == "MutatingWebhookConfiguration")
        self._webhooks = [
            (webhook, bool(each.metadata.uid))
            for each in configurations
            for webhook in each.webhooks
            if any(rule.takes_new_pods for rule in webhook.rules) and not webhook.is_well_known
        ]

    def suspects(self) -> Iterator[Pod]:
        """A quick first sieve, since most inputs have no injection at all."""
        meshed = {
            name
            for name, meta in self._namespaces.items()
            if any(each.switch(meta, of_namespace=True) for each in INJECTORS)
        }
        for pod in self._world.pods.values():
            meta = pod.metadata
            if meta.uid or pod.status.phase:
                continue
            if (
                self._webhooks
                or (meta.annotations and (meta.owner_references or not _POD_SWITCHES.isdisjoint(meta.annotations)))
                or meta.namespace in meshed
                or not _POD_SWITCHES.isdisjoint(meta.labels)
            ):
                yield pod

    def unknown_webhook(self, pod: Pod, about: str) -> str:
        name = pod.metadata.namespace
        namespace = self._namespaces.get(name, ObjectMeta()).labels | {NAMESPACE_NAME: name}
        for webhook, is_installed in self._webhooks:
            if webhook.matches(pod, namespace) and not (is_installed and self._has_seen(webhook, about, namespace)):
                return f"the webhook {webhook.name} may change its pods, and no running pod of it shows how"
        return ""

    def _has_seen(self, webhook: _Webhook, about: str, namespace: Labels) -> bool:
        return any(webhook.matches(pod, namespace) for pod in self._stored.get(about, ()))

    @cached_property
    def _stored(self) -> dict[str, list[Pod]]:
        by_workload: dict[str, list[Pod]] = {}
        for pod in self._world.prepared.inventory.all(Pod):
            if not pod.is_new:
                by_workload.setdefault(owner_path(pod, self._world), []).append(pod)
        return by_workload


def _read(other: Other) -> _Webhooks:
    try:
        return decode(other.raw, _Webhooks)
    except ValueError as error:
        raise InputError(f"{other.location}: {other.kind} {other.name}: {describe(error, other.raw, None)}") from None
