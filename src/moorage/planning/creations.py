"""New objects that the API server refuses, where that changes nothing about the pods in a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from moorage.api.controllers import Service
from moorage.api.documents import Body, map_at
from moorage.api.findings import Code, Finding, object_path, path_of
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.policy import Namespace, ResourceQuota, ResourceQuotaStatus
from moorage.api.quantity import ResourceList
from moorage.manifests import Manifests, Other
from moorage.manifests.documents import text_at, to_plain
from moorage.manifests.identity import idle_hook
from moorage.workloads.admission.object_counts import ObjectCounts, is_counted, resource_name, usage_of
from moorage.workloads.admission.quotas import ONE, Quotas
from moorage.workloads.inventory import Inventory

_IN_EVERY_CLUSTER = {"default", "kube-system"}


def missing_namespaces(manifests: Manifests, inventory: Inventory) -> Iterator[Finding]:
    """Their pods are planned all the same, since whatever applies the manifests may make the namespace first."""
    namespaces = inventory.all(Namespace)
    if not {each.key for each in namespaces if not each.is_new} >= _IN_EVERY_CLUSTER:
        return
    known = {"", *(each.key for each in namespaces)}
    strays = [each for each in manifests.objects if each.metadata.namespace not in known]
    known.update(each.metadata.namespace for each in strays if not each.is_new)
    wanted = [(each.metadata.namespace, each.kind, each.metadata.name) for each in strays]
    wanted += (
        (each.namespace, each.kind, each.name)
        for each in manifests.others
        # The server ignores the namespace of a ClusterRole and its like, and only core kinds' scope is known.
        if each.namespace not in known and not group_of(each.api_version) and _is_created(each)
    )
    for namespace, kind, name in wanted:
        if namespace not in known:
            known.add(namespace)
            message = (
                f'{kind} {name} cannot be created: namespaces "{namespace}" not found. '
                "Add the Namespace, or accept this if it is made first, as by helm --create-namespace"
            )
            yield Finding(Code.REFUSED, object_path("", Namespace.kind, namespace), message)


def over_quota(manifests: Manifests, inventory: Inventory, default_namespace: str) -> Iterator[Finding]:
    if counts := ObjectCounts(inventory.all(ResourceQuota)):
        yield from _services(manifests, inventory, counts)
        yield from _others(manifests, counts, ObjectCounts(inventory.all(ResourceQuota)), default_namespace)


def _services(manifests: Manifests, inventory: Inventory, counts: ObjectCounts) -> Iterator[Finding]:
    """Their number is settled with that of the other models. Here are their load balancers and node ports."""
    growth = []
    for service in inventory.all(Service):
        now, before = _spec(manifests.raw(service)), Counter[str]()
        if not service.is_new:
            stored = _spec(earlier[1]) if (earlier := manifests.earlier(service)) else now
            if "type" not in stored and "ports" not in stored:
                continue  # A snapshot does not say what it had.
            counts.count(service.metadata.namespace, before := _exposure(stored))
        growth.append((service, _exposure(now) - before))
    for service, usage in growth:
        if refusal := counts.take(service.metadata.namespace, usage, service.plural, service.metadata.name):
            yield Finding(Code.REFUSED, path_of(service), refusal)


def _spec(raw: bytes | None) -> Body:
    return map_at(to_plain(raw or b"{}"), "spec")


def _exposure(spec: Body) -> Counter[str]:
    ports = [each for each in given if isinstance(each, dict)] if isinstance(given := spec.get("ports"), list) else []
    is_balanced = spec.get("type") == "LoadBalancer"
    if is_balanced and spec.get("allocateLoadBalancerNodePorts") is False:
        ports = [each for each in ports if each.get("nodePort")]
    node_ports = len(ports) if is_balanced or spec.get("type") == "NodePort" else 0
    return Counter({"services.loadbalancers": ONE * is_balanced, "services.nodeports": ONE * node_ports})


def _others(manifests: Manifests, most: ObjectCounts, least: ObjectCounts, default_namespace: str) -> Iterator[Finding]:
    """A dump seldom lists ConfigMaps and Secrets, so one in a manifest may be among those that a quota has counted.

    `most` takes each for new, and `least` as few as can be.
    """
    for (namespace, resource), others in _by_resource(manifests.others, manifests, default_namespace).items():
        usage, stored = usage_of(resource), {each.name for each in others if each.exists}
        for counts in (most, least):
            counts.count(namespace, dict.fromkeys(usage, ONE * len(stored)))
        unlisted = max(least.used(namespace, name) for name in usage) // ONE - len(stored)
        for number, each in enumerate(each for each in others if each.name not in stored and _is_created(each)):
            about, possible = (
                object_path(namespace, each.kind, each.name),
                most.take(namespace, usage, resource, each.name),
            )
            if number >= unlisted and (certain := least.take(namespace, usage, resource, each.name)):
                yield Finding(Code.REFUSED, about, certain)
            elif possible:
                why = f"the input does not list the stored {resource}, and unless this is one of them: {possible}"
                yield Finding(Code.UNREAD, about, why)


def _by_resource(others: Iterable[Other], manifests: Manifests, namespace: str) -> dict[tuple[str, str], list[Other]]:
    plurals = {
        (text_at(each.raw, "spec", "group"), text_at(each.raw, "spec", "names", "kind")): plural
        for each in manifests.others
        if each.kind == "CustomResourceDefinition" and (plural := text_at(each.raw, "spec", "names", "plural"))
    }
    groups: dict[tuple[str, str], list[Other]] = defaultdict(list)
    for each in others:
        plural = plurals.get((group_of(each.api_version), each.kind)) or _plural(each.kind)
        groups[each.namespace or namespace, resource_name(each.api_version, plural)].append(each)
    return groups


def credited_quotas(manifests: Manifests, objects: Sequence[Object], others: Sequence[Other]) -> dict[int, Object]:
    """By id, the quotas with what these deleted objects used taken off their status."""
    credited: dict[int, Object] = {}
    for quota in manifests.objects:
        if type(quota) is not ResourceQuota or quota.status is None:
            continue
        namespace, blank = quota.metadata.namespace, replace(quota, status=None)
        gone = [each for each in objects if each.metadata.namespace == namespace and not each.is_new]
        gone = [each for each in gone if each is not quota]
        freed = Quotas(Inventory([blank, *gone])).used(blank)
        for each in filter(is_counted, gone):
            freed.update(usage_of(resource_name(each.api_version, each.plural)))
            if type(each) is Service:
                freed.update(_exposure(_spec(manifests.raw(each))))
        stored = (each for each in others if each.exists and each.namespace == namespace)
        for (_, resource), alike in _by_resource(stored, manifests, namespace).items():
            freed.update(dict.fromkeys(usage_of(resource), ONE * len(alike)))
        used = {name: max(0, amount - freed[name]) for name, amount in quota.status.used.items()}
        credited[id(quota)] = replace(quota, status=ResourceQuotaStatus(ResourceList(used)))
    return credited


def _is_created(other: Other) -> bool:
    return not other.exists and not idle_hook(other.raw, None)


def _plural(kind: str) -> str:
    name = kind.lower()
    if name.endswith("y") and not name.endswith(("ay", "ey", "oy")):
        return f"{name[:-1]}ies"
    return name if name == "endpoints" else f"{name}es" if name.endswith(("s", "x", "ch", "sh")) else f"{name}s"
