"""The members' engines, built from the caches when a decision needs them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.fleet.control.events import ref_of
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.decide.member import Member
from moorage.fleet.decide.sites import Sites
from moorage.fleet.formats.model import Site

Settle = Callable[[Sequence[Object], Site], Member]
"""From a member's objects to the member once its own scheduler has placed what is pending."""


class MemberEngines:
    """Good for one step."""

    def __init__(self, observed: Observed, sites: Sites, subjects: Callable[[], Iterable[Subject]], settle: Settle):
        self._observed, self._sites, self._subjects, self._settle = observed, sites, subjects, settle
        self._built: dict[str, Member] = {}

    def member(self, name: str) -> Member:
        if name not in self._built:
            objects = self._observed.members[name].room_objects()
            objects |= {ref_of(each): each for each in self._promised(name)}
            try:
                self._built[name] = self._settle(list(objects.values()), self._sites.by_name[name])
            except InputError as error:
                raise InputError(f"cluster {name}: {error}") from None
        return self._built[name]

    def _promised(self, name: str) -> Iterator[Object]:
        """Shares that the member does not show yet use up room too, or a burst of workloads would overbook it."""
        view = self._observed.members[name]
        for subject in self._subjects():
            entry, workload = subject.entries.get(name), subject.workload
            if not (entry and entry.replicas and workload) or entry.run or subject.hold or subject.error:
                continue
            if (existing := view.objects.get(subject.ref)) is None:
                wish = workload.wish(self._sites.by_name[name])
                yield from (claim for claim in wish.claims if ref_of(claim) not in view.objects)
                yield workload.kind.with_count(wish.replicas.workload, entry.replicas)
            elif self._observed.own(name, subject.ref) and workload.kind.count(existing) < entry.replicas:
                yield workload.kind.with_count(existing, entry.replicas)
