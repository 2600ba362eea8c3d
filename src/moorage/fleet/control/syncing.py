"""The objects that each member should have for one subject, and the writes that bring it in step."""

from collections.abc import Iterable, Iterator, Mapping

from moorage.api.documents import NAMESPACE, ROLE_BINDING, Body, Document, Ref, annotation
from moorage.api.errors import InputError
from moorage.fleet.control.copies import REVISION, Copy, marked, with_share
from moorage.fleet.control.failing import must_purge_first, refusals
from moorage.fleet.control.member_view import AUTOSCALER
from moorage.fleet.control.moves import can_spare_ready_replicas, unkept
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.route_order import RouteOrder
from moorage.fleet.control.scope import NamespaceScope
from moorage.fleet.control.subject import Subject, name_of
from moorage.fleet.control.trial import Edition
from moorage.fleet.control.versions import CONFIG_MAP
from moorage.fleet.control.writes import NEVER_DELETED, Write, as_seen, bring_in_step, may_write, remove, rescale
from moorage.fleet.decide.decision import Decision, Figures
from moorage.fleet.decide.meshes import is_route, services_reached
from moorage.fleet.decide.planner import Copied
from moorage.fleet.decide.problem import Offer, Problem
from moorage.fleet.decide.programme import best_routing
from moorage.fleet.decide.rendering import Contents, Renderer
from moorage.fleet.decide.sites import Sites

Users = Mapping[Ref, Mapping[Subject, None]]
"""For each object in a member, the subjects that list it."""
_KEEPING_SECONDS = 0.5
"""A claim that a controller made is no object of the subject's, so a change to it wakes nothing."""


class Sync:
    """One subject's writes in one step. It deletes only what the subject lists and no other subject needs."""

    def __init__(self, subject: Subject, observed: Observed, users: Users, now: float) -> None:
        self._subject, self._observed, self._users, self._now = subject, observed, users, now
        self._routes = RouteOrder(observed, users)

    def take_stock(self) -> None:
        """Forget the objects and members that hold nothing of it any more."""
        subject, observed = self._subject, self._observed
        if subject.wanted is None:
            return
        unseen = [
            name for name in subject.entries if name in observed.members and not observed.healths.is_reachable(name)
        ]
        owed = {name: [ref for ref in subject.objects if self._is_owed(name, ref)] for name in self._reachable()}
        for name, entry in list(subject.entries.items()):
            has_left = name not in observed.members
            is_done = has_left or not (entry.held or name in unseen or name in subject.wanted or owed[name])
            if is_done and not entry.replicas:
                del subject.entries[name]
        for name in (name for name, refs in owed.items() if refs and name not in subject.entries):
            if observed.own(name, subject.ref):
                subject.change(name)
        if not unseen:
            listed = {ref for name in subject.entries for ref in (*owed.get(name, ()), *subject.wanted.get(name, ()))}
            subject.objects = {ref: each for ref, each in subject.objects.items() if ref in listed}

    def writes(self) -> Iterator[Write]:
        """Only once its Placement has recorded them."""
        for name in self._reachable():
            if name in self._subject.entries and self._subject.wanted is not None:
                for write in unkept(self._subject, name, self._observed):
                    self._subject.wake(self._now + _KEEPING_SECONDS)
                    yield from self._when_due(write)
                yield from self._additions(name, self._subject.wanted.get(name, {}))
                yield from self._removals(name)

    def _reachable(self) -> list[str]:
        return [name for name in self._observed.members if self._observed.healths.is_reachable(name)]

    def _additions(self, member: str, wanted: Mapping[Ref, Body]) -> Iterator[Write]:
        """The namespace, then what the workload needs, then the workload. What has failed holds nothing up."""
        subject, pending = self._subject, self._observed.pending
        namespaces = [ref for ref in wanted if ref[:2] == NAMESPACE and ref != subject.ref]
        needs = [ref for ref in wanted if ref != subject.ref and ref not in namespaces]
        # A member refuses a binding whose role is not there yet.
        bindings = [ref for ref in needs if ref[:2] == ROLE_BINDING]
        needs = [ref for ref in needs if ref not in bindings]
        for stage in (namespaces, needs, bindings, [subject.ref] if subject.ref in wanted else []):
            is_waiting = False
            for ref in stage:
                if not self._observed.is_steady(member, ref):
                    is_waiting |= self._is_worth_waiting_for(member, ref)
                elif write := self._change(member, ref, agreed(self._users[ref], member, ref)):
                    is_waiting |= not pending.problem((member, ref))
                    yield from self._when_due(write)
            if is_waiting:
                return

    def _is_worth_waiting_for(self, member: str, ref: Ref) -> bool:
        if not self._observed.can_see(member, ref):
            self._subject.remark("Progressing", f"{member} has not listed its {ref.kind}s yet")
        return not self._observed.pending.problem((member, ref))

    def _change(self, member: str, ref: Ref, body: Body) -> Write | None:
        subject, view = self._subject, self._observed.members[member]
        copy, entry = view.copy(ref), subject.entries[member]
        if not view.served[ref[:2]]:
            subject.remark("Failed", f"{member} does not serve {body['apiVersion']} {ref.kind}")
        elif not may_write(copy, self._observed.fleet, take_over=subject.conduct.take_over):
            if ref[:2] != NAMESPACE:
                subject.remark("Conflict", f"in {member}, {ref} is not Moorage's, and is left as it is")
        elif is_route(ref) and (awaited := self._routes.awaited(member, body)):
            subject.remark("Progressing", f"in {member}, {ref} waits for {awaited}")
        elif ref != subject.ref:
            body = self._routes.keeping_subsets(member, body)
            # Lowering an autoscaler's limit would remove the surplus before its time.
            is_frozen = copy is not None and ref[:2] == AUTOSCALER.key and entry.held > entry.replicas
            is_frozen |= copy is not None and ref[:2] == CONFIG_MAP and member in subject.trial.frozen
            return None if is_frozen else bring_in_step(member, body, copy)
        elif entry.held > (copy.replicas if copy else 0) and must_purge_first(subject, member, self._observed):
            subject.remark("Moving", f"{member} waits for the replicas that failed to be removed")
        elif copy is None:
            return (
                None if entry.run or not entry.replicas or self._runs_elsewhere() else bring_in_step(member, body, None)
            )
        else:
            is_autoscaled = view.is_autoscaled(ref) or bool(subject.workload and subject.workload.autoscaler)
            keeps_count = is_autoscaled or not self._may_shrink(member, copy, entry.held)
            if entry.revision == annotation(body, REVISION) or subject.runs_once:
                write = bring_in_step(member, body, copy, keeps_count=keeps_count)
            else:
                write = None if keeps_count else rescale(member, copy, entry.held)
            return as_seen(write, copy) if write and copy.replicas > entry.held else write
        return None

    def _runs_elsewhere(self) -> bool:
        """Whether a member that answers may still run what must run once, although its share has gone."""
        subject, observed = self._subject, self._observed
        if not subject.may_not_overlap:
            return False
        former = (name for name in self._reachable() if name in subject.entries and name not in subject.shares)
        return any(not observed.is_steady(name, subject.ref) or observed.own(name, subject.ref) for name in former)

    def _may_shrink(self, member: str, copy: Copy, replicas: int) -> bool:
        subject = self._subject
        if (replicas < copy.replicas or not replicas) and unkept(subject, member, self._observed):
            subject.remark("Moving", f"{member} keeps {copy.replicas} until its claims are sure to outlive them")
            return False
        if subject.may_not_overlap and not replicas:
            return True
        if copy.ready <= replicas or subject.is_deleting or can_spare_ready_replicas(subject, self._observed):
            return True
        subject.remark("Moving", f"{member} keeps {copy.replicas} until enough replicas are ready elsewhere")
        return False

    def _removals(self, member: str) -> Iterator[Write]:
        subject, observed = self._subject, self._observed
        for ref in subject.objects:
            is_kept = ref != subject.ref and observed.hub.has_broken_bundle(subject.ref.namespace)
            copy = self._leftover(member, ref) if observed.is_steady(member, ref) and not is_kept else None
            may_go = copy and (ref != subject.ref or self._may_shrink(member, copy, 0))
            if copy and may_go and self._routes.is_in_use(member, copy.body):
                # The route may be another subject's, so its change wakes nothing.
                subject.wake(self._now + _KEEPING_SECONDS)
                subject.remark("Progressing", f"in {member}, {ref} stays while a route leads to it")
            elif copy and may_go and (write := remove(member, copy, leaves_work=not subject.is_deleting)):
                yield from self._when_due(as_seen(write, copy))

    def _when_due(self, write: Write) -> Iterator[Write]:
        pending = self._observed.pending
        if problem := pending.problem((write.cluster, write.ref)):
            self._subject.remark("Failed", f"in {write.cluster}, {write.ref}: {problem}")
        if (due := pending.due_at(write)) > self._now:
            self._subject.wake(due)
        else:
            yield write

    def _leftover(self, member: str, ref: Ref) -> Copy | None:
        copy = self._observed.own(member, ref)
        is_needed = copy is None or any(self._needs(each, member, ref) for each in self._users.get(ref, ()))
        return None if is_needed else copy

    def _is_owed(self, member: str, ref: Ref) -> bool:
        """Whether the subject must remember the object in this member."""
        subject, observed = self._subject, self._observed
        if not observed.is_steady(member, ref):
            return member in subject.entries
        return bool(self._leftover(member, ref) or (observed.own(member, ref) and self._needs(subject, member, ref)))

    def _needs(self, user: Subject, member: str, ref: Ref) -> bool:
        entry = user.entries.get(member)
        if entry is None or user.wanted is None:
            return entry is not None
        wanted = user.wanted.get(member, {})
        if ref in wanted or ref == user.ref:
            return ref in wanted or entry.held > 0
        if is_route(ref):
            return False
        if entry.held and user.trial.may_go_back_to(ref):
            return True
        # The pods of an older template may still use it.
        if not self._observed.is_steady(member, user.ref):
            return True
        copy = self._observed.own(member, user.ref)
        is_current = copy and user.ref in wanted and copy.revision == annotation(wanted[user.ref], REVISION)
        return copy is not None and not (is_current and copy.is_rolled_out)


def agreed(users: Iterable[Subject], member: str, ref: Ref) -> Body:
    """Subjects that share an object must write one version.

    A workload's has its mesh's marks, and a ConfigMap stays as it was for as long as any roll-out holds it back.
    """
    versions = {
        (ref[:2] == CONFIG_MAP and each.trial.holds_back(member), each.workload is not None, each.ref): contents[ref]
        for each in users
        if each.wanted and ref in (contents := each.wanted.get(member, {}))
    }
    return versions[max(versions)]


def list_objects(subject: Subject) -> None:
    """Name in its Placement all that is about to be written, and every member that gets some."""
    subject.objects.setdefault(subject.ref, subject.spec.workload)
    for member, contents in (subject.wanted or {}).items():
        if member not in subject.entries:
            subject.change(member)
        for ref, body in contents.items():
            if ref not in subject.objects and ref[:2] not in NEVER_DELETED:
                subject.objects[ref] = name_of(Document(body))
    if subject.ref[:2] in NEVER_DELETED:
        del subject.objects[subject.ref]


def render(subject: Subject, scope: NamespaceScope, sites: Sites, fleet: str) -> dict[str, Contents]:
    """Raises InputError."""
    peers = _peers(subject, scope)
    inputs = [
        (
            each.ref,
            each.policy,
            each.basis.measured,
            each.serving,
            each.basis.allowed,
            _failing(each),
            each.trial.rendering,
        )
        for each in (subject, *peers)
    ]
    if subject.wanted is not None and subject.rendered_from == inputs:
        return subject.wanted
    assert subject.document and subject.policy
    if subject.workload:
        decision, others = _decision(subject, sites), [_decision(each, sites) for each in peers]
        contents: dict[str, Contents] = {}
        for edition, members in subject.trial.editions(Edition(subject.workload, scope.hub), sites.by_name):
            edition.workload.follow(subject.workload.policy)
            renderer = Renderer(edition.hub, sites.by_name, with_secrets=True)
            rendered = renderer.one(decision._replace(workload=edition.workload), others)
            contents |= {name: rendered[name] for name in members}
    else:
        renderer = Renderer(scope.hub, sites.by_name, with_secrets=True)
        copied = Copied(subject.document, subject.policy, list(subject.serving))
        behind = [_decision(each, sites) for each in peers]
        contents = renderer.route(copied, behind) if behind else renderer.everything((), [copied])
    for name, share in subject.serving.items():
        if subject.workload and name in contents:
            contents[name][subject.ref] = with_share(
                contents[name][subject.ref], share, subject.entries[name].completions
            )
    subject.rendered_from = inputs
    return {name: {ref: marked(body, fleet) for ref, body in each.items()} for name, each in contents.items() if each}


def _peers(subject: Subject, scope: NamespaceScope) -> list[Subject]:
    """A budget's parts, and a mesh's objects for a Service, follow the shares of all that it selects."""
    if scope.has_mesh and is_route(subject.ref):
        return _behind_route(subject, scope)
    if subject.workload is None or not (scope.has_mesh or scope.selection.has_shared_budget):
        return []
    own = {each.ref for each in (subject.workload.selected_by if scope.has_mesh else subject.workload.budgets)}
    others = (each for each in scope.subjects.values() if each is not subject and each.is_active and not each.error)
    return [each for each in others if each.workload and any(other.ref in own for other in each.workload.selected_by)]


def _behind_route(route: Subject, scope: NamespaceScope) -> list[Subject]:
    """Raises InputError while one is held, so that the route keeps its weights as the workload keeps its objects."""
    assert route.document
    services, behind = services_reached(route.document), []
    for each in scope.subjects.values():
        if each.workload and not each.is_deleting and any(one.ref in services for one in each.workload.services):
            if each.is_active and not each.error:
                behind.append(each)
            elif each.workload.policy.steers_traffic or each.workload.policy.mesh == "GatewayAPI":
                raise InputError(f"it follows {each.ref}, which is held")
    return behind


def _failing(subject: Subject) -> frozenset[str]:
    return frozenset(subject.unserved if subject.policy and subject.policy.mesh else ())


def _decision(subject: Subject, sites: Sites) -> Decision:
    workload = subject.workload
    assert workload is not None
    policy, routing = workload.policy, None
    shares = {name: share for name, share in subject.serving.items() if name in sites.by_name}
    if policy.mesh and policy.demand and shares:
        served = Decision(workload, shares, 0, failing=_failing(subject)).served
        known = (sites.by_name[name] for name in served)
        offers = [Offer(site, 0, 0, latency_ms=sites.latencies(site, policy)) for site in known]
        problem = Problem(policy, workload.replicas, sum(served.values()), offers)
        routing = best_routing(problem, served)
    replicas = workload.autoscaler[1].within_limits(workload.replicas) if workload.autoscaler else workload.replicas
    # The callers in a member where it failed still need their routes.
    allowed = [name for name in (*subject.basis.allowed, *refusals(subject)) if name in sites.by_name]
    figures = Figures(routing=routing)
    return Decision(
        workload,
        shares,
        max(1, replicas),
        allowed=allowed,
        figures=figures,
        split=subject.trial.split,
        failing=_failing(subject),
    )
