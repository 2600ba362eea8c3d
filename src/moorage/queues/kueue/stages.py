"""The pods that a work makes only once its earlier ones run. Kueue admits all of a Workload's pod sets, or none."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from moorage.api.gangs.kueue import UNTOLD
from moorage.api.meta import ObjectMeta
from moorage.api.pod import Pod, PodResourceClaim, PodSpec
from moorage.state.cache import BoundedCache
from moorage.state.pods import Gang, PodRecord, Work
from moorage.state.traits import Traits, TraitsInterner
from moorage.workloads.admission.defaults import with_defaults

_TEMPLATES: BoundedCache[int, tuple[PodSpec, Traits]] = BoundedCache(1024)
"""By identity. Holding the template keeps its id unique."""


class LaterPods(NamedTuple):
    pod_set: str
    traits: Traits
    number: int
    claims: tuple[PodResourceClaim, ...]


def later_pods(work: Work, pods: Collection[PodRecord]) -> Iterator[LaterPods]:
    """What follows these, which are the first of the work to start."""
    first = next(iter(pods), None)
    if first is None or (gang := first.gang) is None:
        return
    if gang.stage:
        yield from unstarted_roles(gang, pods)
    elif gang.spec and gang.spec.latecomer:
        role, template = gang.spec.latecomer
        if all(work.pods[pod] != role for pod in pods):
            yield LaterPods(role, _traits_of(template, gang), 1, template.resource_claims)
    elif (spec := gang.described or gang.stated) and spec.eventual < UNTOLD and not gang.placed:
        to_come = spec.eventual - len(gang.succeeded) - len(pods)
        if to_come > 0 and len({work.pods[pod] for pod in pods}) == 1:
            claims = first.source.spec.resource_claims if first.source else ()
            yield LaterPods(work.pods[first], first.traits.plain or first.traits, to_come, claims)


def unstarted_roles(gang: Gang, pods: Collection[PodRecord]) -> Iterator[LaterPods]:
    """A JobSet's replicated jobs that wait for others, and have none of these pods."""
    if gang.stage is None or not (roles := gang.stage.dependents()):
        return
    begun = {gang.seats[pod].role for pod in pods if pod in gang.seats}
    succeeded = Counter(seat.role for seat in gang.succeeded.values())
    left = gang.spec.role_minimums if gang.spec else {}
    for role in roles:
        number = role.replicas * role.size - succeeded[role.name]
        if role.name not in begun and (number := min(number, left.get(role.name, number))) > 0:
            template = role.template.spec.template.spec
            yield LaterPods(role.name.lower(), _traits_of(template, gang), number, template.resource_claims)


def _traits_of(template: PodSpec, gang: Gang) -> Traits:
    if (known := _TEMPLATES.get(id(template))) is None:
        pod = Pod(ObjectMeta(namespace=gang.key.namespace), with_defaults(template))
        known = _TEMPLATES.keep(id(template), (template, TraitsInterner().of(pod)))
    return known[1]
