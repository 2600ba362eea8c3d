"""KubeFed's and Clusternet's objects on a hub. Unlike other policies, they hold or reach objects besides themselves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorage.api.documents import NAMESPACE, Ref
from moorage.fleet.control.events import Kind
from moorage.fleet.formats import kubefed
from moorage.fleet.formats.model import Policy
from moorage.fleet.formats.status import ObjectName

SUBSCRIPTION = Kind("apps.clusternet.io/v1alpha1", "Subscription")
PREFERENCE = Kind(f"{kubefed.SCHEDULING_GROUP}/v1alpha1", "ReplicaSchedulingPreference")
DESCRIPTIONS = (
    Kind("clusters.clusternet.io/v1beta1", "ManagedCluster"),
    Kind("core.kubefed.io/v1beta1", "KubeFedCluster"),
)
"""Each describes the member of its name. An earlier kind's values win."""
WRAPPERS = tuple(Kind(f"{kubefed.TYPES_GROUP}/v1beta1", f"Federated{each}") for each in kubefed.API_VERSIONS)
FOREIGN_KINDS = (SUBSCRIPTION, PREFERENCE, *DESCRIPTIONS, *WRAPPERS)


def resource_of(key: tuple[str, str]) -> str:
    """The name of the CRD, for a kind whose plural is regular."""
    group, name = key[0], key[1].lower()
    plural = f"{name[:-1]}ies" if name.endswith("y") else f"{name}es" if name.endswith("s") else f"{name}s"
    return f"{plural}.{group}"


def is_wrapper(ref: Ref) -> bool:
    return ref.group == kubefed.TYPES_GROUP


def sources_of(policy: Policy | ObjectName | None) -> Sequence[Ref]:
    """The objects from which one of KubeFed's policies is made, if they exist. None for any other policy."""
    if policy is None or not is_wrapper(wrapper := policy.ref):
        return ()
    home = wrapper.namespace
    return wrapper, Ref(*PREFERENCE.key, home, wrapper.name), Ref(wrapper.group, "FederatedNamespace", home, home)


def by_namespace(subscription: Policy) -> Mapping[str, Policy]:
    """For each namespace that it reaches, with the feeds that are there."""
    targets = subscription.targets
    names = dict.fromkeys(each.namespace for each in targets if each.namespace)
    return {name: replace(subscription, targets=tuple(t for t in targets if t.namespace == name)) for name in names}


def out_of_reach(source: Ref, named: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Of kinds and names that have no namespace to hold a Placement. A Namespace goes with what it holds."""
    for kind, name in named:
        if kind != NAMESPACE[1]:
            yield f"{source}: {kind} {name} is cluster-scoped, so only `fleet plan` and `fleet apply` place it"
