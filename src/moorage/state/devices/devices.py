"""The cluster's devices and claims, and the only ways to change them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from moorage.api import devices as api
from moorage.api.meta import Object
from moorage.devices.model import AllocationError, SearchTooLongError
from moorage.state.cache import BoundedCache
from moorage.state.devices.banks import Bank, Banks
from moorage.state.devices.claims import Claim, Claims, Spec
from moorage.state.devices.classes import Classes, attributes_read_by
from moorage.state.devices.extended import Extended, ExtendedResources
from moorage.state.devices.fitting import Fitting, Posed
from moorage.state.devices.gauges import Gauges, Needs
from moorage.state.devices.pools import DeviceId, Listed
from moorage.state.devices.results import allocation_of
from moorage.state.nodes import NodeTable
from moorage.state.pods import EXTENDED, NOWHERE, DeviceChoice, PodRecord
from moorage.state.resources import ResourceTable
from moorage.state.rowlog import RowLog

Preference = Callable[[Posed], Sequence[int] | None]
"""The positions in a bank to try, best first. If they hold no solution, all are tried as they are listed."""


class Ask(msgspec.Struct, frozen=True, eq=False, gc=False):
    """What a pod needs of devices. Interned and part of its shape, so the pods of one template share a judge."""

    parts: tuple[Spec | Claim, ...] = ()
    """The spec of each claim that only this pod awaits. One that is allocated or shared stands for itself."""
    extended: Extended = ()
    copies_share: bool = False
    """It names a claim, so a copy of the pod would not have one of its own."""
    refusal: str = ""


class News(NamedTuple):
    """What objects have changed since it was last asked."""

    nodes: dict[str, None]
    """Those on which devices came free, or that have other devices now."""
    pods: dict[PodRecord, None]
    """Those of which a claim has changed."""
    is_general: bool = False
    """There may be more for any pod that devices keep waiting."""
    has_new_resources: bool = False
    """Other extended resources than before are provided by devices."""


class Host(NamedTuple):
    """What `Devices` needs of the cluster."""

    nodes: NodeTable
    resources: ResourceTable
    log: RowLog
    begin_epoch: Callable[..., None]
    is_in_trial: Callable[[], bool]
    on_rollback: Callable[[Callable[[], object]], None]
    reweigh: Callable[[PodRecord], None]
    """Is told of a placed pod whose devices have changed."""


class Devices:
    """A claim holds its devices while the API server shows them allocated, or while a placed pod relies on a choice.

    Offline, and for a pod that does not exist yet, a template stands in for the claim that would be made from it.
    """

    def __init__(self, host: Host, *, awaits_controller: bool) -> None:
        self.claims, self.classes = Claims(), Classes()
        self.banks = Banks(host.nodes, host.resources, host.log)
        self.extended = ExtendedResources(self.classes, self.claims, host.nodes, host.resources)
        self.gauges = Gauges(self.banks, self.classes, self.claims, self.refresh, self.needs_of)
        self.awaits_controller = awaits_controller
        self.is_contested = False
        """Whether another scheduler has had a pod that needs devices."""
        self.has_news = False
        self._host, self._nodes = host, host.nodes
        self._news = News({}, {})
        self._is_stale = True
        self._stale_nodes = dict.fromkeys(host.nodes.names)
        self._unallocated: dict[PodRecord, None] = {}
        """Running pods that were written by hand, without what their claims were given."""
        self._asks: BoundedCache[Hashable, Ask] = BoundedCache(4096)
        self._fittings: BoundedCache[Hashable, Fitting] = BoundedCache(512)

    # Objects

    def put(self, source: Object, *, present: bool = True) -> None:
        if isinstance(source, api.ResourceClaim):
            self._put_claim(source, present=present)
            return
        if isinstance(source, api.ResourceClaimTemplate):
            for claim in self.claims.put_template(source, present=present):
                self._tell_pods(claim)
            return
        if isinstance(source, api.ResourceSlice):
            changed = self.banks.pools.put(source, present=present)
        elif isinstance(source, api.DeviceTaintRule):
            changed = self.banks.pools.put_rule(source, present=present)
        elif changed := isinstance(source, api.DeviceClass) and self.classes.put(source, present=present):
            self._forget_asks()
            self._news = self._news._replace(has_new_resources=True)
            if self.extended.follow_classes():
                self._stale_nodes = dict.fromkeys(self._nodes.names) | self._stale_nodes
        if changed:
            self.gauges.forget()
            self._is_stale = self.has_news = True
            self._news = self._news._replace(is_general=True)

    def note_nodes(self, *names: str) -> None:
        """They came, went, changed or moved to another row."""
        for name in names:
            if name in self._nodes.row_of or self.banks.knows(name):
                self._stale_nodes[name] = None
            else:  # It came and went between two questions, and a standby asks none.
                self._stale_nodes.pop(name, None)
        self._is_stale = True

    def refresh(self) -> None:
        """Take in the objects that have changed. Every question here does so first."""
        if not self._is_stale:
            return
        self._is_stale = False
        if self.banks.pools.sorts.leave_any_out:
            self.banks.pools.read(self.classes.attributes_read())
        changed, is_wide_new = self.banks.pools.catch_up()
        if is_wide_new:
            self._forget_asks()
            changed |= dict.fromkeys(self._nodes.names if self.extended.provided else ())
        names, self._stale_nodes = self._stale_nodes | changed, {}
        if names or is_wide_new:
            self.banks.rebuild(names, is_wide_new, self.extended.supply)
            if self.extended.provided:
                self._host.begin_epoch(of_loads=True)
                changed = names
        if changed:
            self._news.nodes.update(changed)
            self.has_news = True
        running, self._unallocated = self._unallocated, {}
        for pod in running:
            claims = self.claims.of_pod.get(pod)
            if pod.row == NOWHERE or (claims and all(each.allocation for each in claims.values())):
                continue
            if choices := self.choose(pod, pod.row):
                pod.allocations = [*pod.allocations, *choices]
                self._rely(pod)

    def take_news(self) -> News:
        self.refresh()
        news, self._news, self.has_news = self._news, News({}, {}), False
        return news

    # Questions

    def ask_of(self, pod: PodRecord) -> Ask | None:
        """None if it needs no devices."""
        extended = self.extended.of(pod) if self.classes.by_resource else ()
        if extended and self.extended.provide(extended):
            self.note_nodes(*self._nodes.names)
        if not extended and pod not in self.claims.of_pod:
            return None
        self.refresh()
        if refusal := self.obstacle(pod):
            return self._asks.get(refusal) or self._asks.keep(refusal, Ask(refusal=refusal))
        parts, copies_share = list[Spec | Claim](), False
        for claim in self.claims_of(pod).values():
            is_own = claim.allocation is None and len(claim.pods) == 1
            parts.append(claim.spec if is_own and claim.spec else claim)
        for use in pod.device_claims:
            copies_share |= not (use.template or pod.gang or use.entry == EXTENDED)
            if (claim := self.claims.of_pod[pod][use.entry]).is_full_for(pod):
                return Ask(refusal=f"resourceclaim {claim.key} is reserved for {api.MOST_CONSUMERS} consumers already")
        if not parts and not extended:
            return None
        key = (tuple(parts), extended, copies_share)
        if (ask := self._asks.get(key)) is None:
            self._have_sorts_tell(unallocated(ask := Ask(*key)))
            self._asks.keep(key, ask)
        return ask

    def obstacle(self, pod: PodRecord) -> str:
        """Why its claims cannot be looked at yet."""
        return self.claims.obstacle(pod, awaits_controller=self.awaits_controller)

    def claims_of(self, pod: PodRecord) -> dict[str, Claim]:
        """Each once, by its first entry in the pod. That of its extended resources is left out."""
        claims = self.claims.of_pod.get(pod, {})
        if len(claims) < 2 and EXTENDED not in claims:
            return claims
        first = {claim: entry for entry, claim in reversed(claims.items())}
        return {entry: claim for entry, claim in claims.items() if first[claim] == entry != EXTENDED}

    def fitting(self, ask: Ask) -> Fitting:
        """Of those of its claims that are unallocated now."""
        self.refresh()
        key = (unallocated(ask), ask.extended)
        if (fitting := self._fittings.get(key)) is None:
            self._have_sorts_tell(key[0])
            made = Fitting(self.banks, self.classes, key[0], partial(self.extended.spec, ask.extended))
            fitting = self._fittings.keep(key, made)
        return fitting

    def needs(self, ask: Ask) -> Needs:
        """By gauge, what a node must have free. A claim that pods share is left out, since only the first needs it."""
        self.refresh()
        return self.gauges.needs(tuple([each for each in ask.parts if isinstance(each, Spec)]), ask.extended)

    def needs_of(self, pod: PodRecord) -> Needs:
        return self.needs(ask) if (ask := self.ask_of(pod)) else {}

    def choose(self, pod: PodRecord, row: int, prefer: Preference | None = None) -> list[DeviceChoice] | None:
        """One for each of its claims, allocated already or not, changing nothing. None if the node cannot give them."""
        if (ask := self.ask_of(pod)) is None:
            return []
        if ask.refusal or self.classes.missing(unallocated(ask)):
            return None
        posed, node, picks = self.fitting(ask).posed(row), self._nodes.names[row], None
        try:
            if prefer and (order := prefer(posed)) is not None:
                picks = posed.preferred(order)
            if picks is None and (picks := posed.solve()) is None:
                return None
        except (AllocationError, SearchTooLongError):
            return None
        choices, specs = [], enumerate(posed.specs)
        for entry, claim in (*self.claims_of(pod).items(), (EXTENDED, None)):
            if claim and claim.allocation:
                choices.append(DeviceChoice(entry, claim.key, claim.allocation, is_new=False))
            elif unmet := next(specs, None):
                (number, spec), key = unmet, claim.key if claim else _extended_key(pod)
                own, unique = [each for each in picks if each.claim == number], f"{key}/{pod.uid}"
                allocation = allocation_of(unique, spec.devices, own, posed.bank.listed, node, self.classes.by_name)
                choices.append(DeviceChoice(entry, key, allocation, wanted=spec.devices))
        return choices

    def of_pod(self, pod: PodRecord) -> list[api.DeviceResult]:
        """What its claims have been given."""
        self.refresh()
        allocations = [each.allocation for each in dict.fromkeys(self.claims.of_pod.get(pod, {}).values())]
        return [result for each in allocations if each for result in each.devices.results]

    def clashes(self, pod: PodRecord) -> bool:
        """Whether another claim holds one of a placed pod's devices too, or its node's counters are overdrawn."""
        held = self.banks.held
        if any(len(held.get(DeviceId(each.driver, each.pool, each.device), ())) > 1 for each in self.of_pod(pod)):
            return True
        return pod.row != NOWHERE and min(self.banks.of(pod.row).usage.counters, default=0) < 0

    def on_node(self, row: int) -> list[tuple[Listed, Sequence[tuple[Claim, api.DeviceResult]]]]:
        """Each device that the node reaches, with the claims that hold it. A claim's `placed` are its pods."""
        self.refresh()
        return [(each, self.banks.held.get(each.id, ())) for each in self.banks.of(row).listed]

    # Pods

    def attach(
        self, pod: PodRecord, entry: str, wanted: api.DeviceClaim, given: api.AllocationResult | None = None
    ) -> None:
        """Give a pod that is not placed yet a claim that has no object, and that ends with the pod."""
        claim = Claim(f"{pod.key}-{entry}", self.claims.spec(wanted))
        claim.shown = given
        self.claims.add(pod, entry, claim)
        self._recount(claim)
        if pod.source is None and given is None:
            self.allocate_later(pod)

    def join(self, pod: PodRecord) -> None:
        self.claims.join(pod)
        if pod.source is None and (pod.device_claims or (self.classes.by_resource and self.extended.of(pod))):
            self.allocate_later(pod)

    def allocate_later(self, running: PodRecord) -> None:
        """Its claims and its node's slices may be yet to come."""
        if not self.awaits_controller:
            self._unallocated[running] = None
            self._is_stale = self.has_news = True

    def leave(self, pod: PodRecord) -> None:
        self._unallocated.pop(pod, None)
        self._news.pods.pop(pod, None)
        for claim in self.claims.leave(pod):
            self.banks.count(claim, None)

    def take(self, pod: PodRecord) -> None:
        """It has been placed. If it is pending and brings no choices, as one that holds room, they are made here."""
        claims = self.claims.of_pod.get(pod)
        is_chosen = any(isinstance(each, DeviceChoice) for each in pod.allocations)
        if not (claims or is_chosen or (self.classes.by_resource and self.extended.of(pod))):
            return
        self._rely(pod)
        if is_chosen or pod.row == NOWHERE or (claims and all(each.allocation for each in claims.values())):
            return
        if pod.source is not None:
            choices = self.choose(pod, pod.row)
            pod.allocations = [*pod.allocations, *(self._all_it_could_use(pod) if choices is None else choices)]
            self._rely(pod)

    def free(self, pod: PodRecord) -> None:
        """It is being unplaced. Within a trial, the claims that a running pod alone reserves lose their devices.

        Not those of one that is only being tried, since that trial may be committed.
        """
        for claim in self.claims.of_pod.get(pod, {}).values():
            claim.placed.pop(pod, None)
            if not claim.placed:
                claim.assumed = None
                if claim.shown and pod.source is None and self._host.is_in_trial() and claim.is_released_by(pod):
                    self._vacate(claim, True)
                self._recount(claim)

    def unshown(self, pod: PodRecord) -> list[DeviceChoice]:
        """Those of its choices that the API server does not show yet."""
        claims = self.claims.of_pod.get(pod, {})
        choices = [each for each in pod.allocations if isinstance(each, DeviceChoice)]
        return [each for each in choices if each.entry in claims and claims[each.entry].assumed]

    # Internals

    def _have_sorts_tell(self, specs: Iterable[Spec]) -> None:
        for spec in specs:
            self._is_stale |= self.banks.pools.read(attributes_read_by(spec))
        self.refresh()

    def _rely(self, pod: PodRecord) -> None:
        chosen = {each.entry: each.allocation for each in pod.allocations if isinstance(each, DeviceChoice)}
        if EXTENDED in chosen and EXTENDED not in self.claims.of_pod.get(pod, ()):
            self.claims.add(pod, EXTENDED, Claim(_extended_key(pod)))
        for entry, claim in self.claims.of_pod.get(pod, {}).items():
            claim.placed[pod] = None
            if claim.allocation is None:
                if claim.shown and chosen.get(entry, claim.shown) is claim.shown:
                    self._vacate(claim, False)
                else:
                    claim.assumed = chosen.get(entry)
                self._recount(claim)

    def _all_it_could_use(self, pod: PodRecord) -> list[DeviceChoice]:
        """For a pod whose victims have not all gone: what they free meanwhile is kept for it."""
        ask = self.ask_of(pod)
        if ask is None or ask.refusal or self.classes.missing(unallocated(ask)):
            return []
        posed, own = self.fitting(ask).posed(pod.row), len(self.banks.local[pod.row].listed)
        usable = [posed.bank.listed[position] for position in posed.problem.layout.kinds if position < own]
        devices = api.AllocatedDevices(tuple([api.DeviceResult("", *each.id) for each in usable]))
        entry = next((entry for entry, claim in self.claims_of(pod).items() if not claim.allocation), EXTENDED)
        return [DeviceChoice(entry, "", api.AllocationResult(devices))]

    def _vacate(self, claim: Claim, is_vacated: bool) -> None:
        if claim.is_vacated != is_vacated:
            claim.is_vacated = is_vacated
            self._host.on_rollback(partial(self._vacate, claim, not is_vacated))
            self._recount(claim)

    def _recount(self, claim: Claim) -> list[Bank]:
        for pod in claim.placed if self.gauges.are_read else ():
            self._host.reweigh(pod)
        return self.banks.count(claim, claim.allocation)

    def _put_claim(self, source: api.ResourceClaim, *, present: bool) -> None:
        known = self.claims.by_key.get(source.key)
        before, shown = (_standing(known), known.shown) if known else (None, None)
        claim = self.claims.put(source, present=present)
        if claim.shown != shown or claim.shown or not present:
            claim.assumed = None
            for pod in claim.placed:
                own = {entry for entry, each in self.claims.of_pod[pod].items() if each is claim}
                pod.allocations = [
                    each for each in pod.allocations if not (isinstance(each, DeviceChoice) and each.entry in own)
                ]
        had_devices = claim.counted is not None
        if claim.counted != claim.allocation:
            self.banks.note_unseen_change()
        for bank in self._recount(claim):
            if had_devices:
                self.has_news = True
                if bank.node:
                    self._news.nodes[bank.node] = None
                else:
                    self._news = self._news._replace(is_general=True)
        if before != _standing(claim):
            self._tell_pods(claim)

    def _tell_pods(self, claim: Claim) -> None:
        for pod in claim.pods:
            if not pod.node:
                self._news.pods[pod], self.has_news = None, True
            elif pod.source is None and not claim.allocation and claim.spec:
                self.allocate_later(pod)

    def _forget_asks(self) -> None:
        """With them go the judges, whose filters may have another reach now."""
        self._asks.clear()
        self._fittings.clear()
        self._host.begin_epoch()


def unallocated(ask: Ask) -> tuple[Spec, ...]:
    specs = (each if isinstance(each, Spec) else None if each.allocation else each.spec for each in ask.parts)
    return tuple([each for each in specs if each])


def names_of(results: Iterable[api.DeviceResult]) -> list[str]:
    """Each device once, as `driver/pool/device`."""
    return list({str(DeviceId(each.driver, each.pool, each.device)): None for each in results})


def _extended_key(pod: PodRecord) -> str:
    return f"{pod.key}-extended-resources"


def _standing(claim: Claim) -> object:
    """All of it that decides where its pods may go."""
    source = claim.source
    is_full = source and len(source.status.reserved_for) >= api.MOST_CONSUMERS
    return claim.spec, claim.shown, is_full, source and (source.metadata.deletion_timestamp, source.unreadable)
