"""What the manifests ask for and a controller holds back. The plan leaves it out, so a second plan tries it."""

from collections.abc import Callable, Iterator, Sequence

from moorage.api.findings import Code, Finding, object_path, path_of
from moorage.api.meta import Object
from moorage.planning.world import Outcome
from moorage.workloads.kinds import KINDS
from moorage.workloads.kinds.contract import Release
from moorage.workloads.kinds.runs import is_due

CANNOT_RUN = (Code.PENDING, Code.STALLED)


def failures_once_released(
    outcome: Outcome, failures_on: Callable[[Sequence[Object]], list[Finding]]
) -> Iterator[Finding]:
    """`failures_on` asks the same question about other objects."""
    releases = {path_of(each.workload): each for each in _releases(outcome)}
    if not releases:
        return
    instead = {(type(each.workload), each.workload.key): each.workload for each in releases.values()}
    objects = [instead.get((type(each), each.key), each) for each in outcome.world.manifests.objects]
    for failure in failures_on(objects):
        if failure.code in CANNOT_RUN and (release := releases.get(failure.object)):
            yield Finding(failure.code, failure.object, f"once {release.when}, {failure.message}")


def _releases(outcome: Outcome) -> Iterator[Release]:
    plan, world = outcome
    if not plan.overlaid:
        return
    inventory = world.prepared.inventory
    rolling = {object_path(each.namespace, each.kind, each.name) for each in plan.rollouts if each.message}
    for kind in KINDS.values():
        for workload in inventory.all(kind.model) if kind.may_hold_back else ():
            given = world.manifests.find(kind.model, workload.key)
            if given is None or given.unreadable or given.metadata.deletion_timestamp:
                continue
            release = kind.released(given, inventory, is_midway=path_of(given) in rolling)
            if release and is_due(given, inventory):
                yield release
