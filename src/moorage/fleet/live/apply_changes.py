"""From a plan and what the members hold, to the changes that `fleet apply` makes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from moorage.api.documents import DEFINITION, NAMESPACE, ROLE_BINDING, Body, Document, Ref
from moorage.api.taught import Taught
from moorage.fleet.control.copies import Copy, marked, takes_edits, with_share, workload_kind
from moorage.fleet.control.member_view import AUTOSCALER
from moorage.fleet.control.versions import versioned
from moorage.fleet.control.writes import Write, bring_in_step, may_write, remove
from moorage.fleet.decide.claims import claims_of
from moorage.fleet.decide.decision import Decision
from moorage.fleet.decide.handover import is_move, must_keep_claims
from moorage.fleet.decide.meshes import is_route
from moorage.fleet.decide.planner import Copied
from moorage.fleet.decide.rendering import Contents, is_stand_in
from moorage.fleet.live.writer import Copies
from moorage.fleet.offline.members import Holdings
from moorage.fleet.offline.results import MemberChange
from moorage.workloads.kinds import kind_for


class WriteStage(IntEnum):
    NAMESPACES = 0
    DEFINITIONS = 1
    OLD_ROUTES = 2
    """They go before the subsets that they lead to, and new ones come after."""
    NEEDS = 3
    ROUTES = 4
    BINDINGS = 5
    """A member refuses one whose role is not there yet."""
    WORKLOADS = 6
    AUTOSCALERS = 7
    OLD_TARGETS = 8
    """What only those routes led to."""


_STAGES = {
    NAMESPACE: WriteStage.NAMESPACES,
    DEFINITION: WriteStage.DEFINITIONS,
    ROLE_BINDING: WriteStage.BINDINGS,
    AUTOSCALER.key: WriteStage.AUTOSCALERS,
}


@dataclass(eq=False)
class Step:
    change: MemberChange
    stage: WriteStage
    document: Document
    """What is wanted; of a deletion, what is there."""
    copy: Copy | None
    is_autoscaled: bool
    keeps_claims_beyond: int | None = None
    """The claims of all but so many replicas must be made to outlive them first."""

    def write(self, copy: Copy | None) -> Write | None:
        if self.change.action == "delete":
            return remove(self.change.cluster, copy) if copy else None
        return bring_in_step(self.change.cluster, self.document.body, copy, keeps_count=self.is_autoscaled)


class Move(NamedTuple):
    """Replicas leave some members once those that stay are ready."""

    workload: Document
    shares: Mapping[str, int]
    autoscaled: set[str]
    first: list[Step]
    then: list[Step]
    taught: type[Taught] | None
    """The workload's type, if a file of kinds describes it."""


class Changes:
    """Every step would write something. With any refusal, none is taken."""

    def __init__(self, fleet: str, copies: Mapping[str, Copies], holdings: Mapping[str, Holdings]) -> None:
        self._fleet, self._copies, self._holdings = fleet, copies, holdings
        self.steps: list[Step] = []
        self.moves: list[Move] = []
        self.refusals: list[MemberChange] = []
        self.warnings: list[str] = []

    def add_object(self, member: str, body: Body, *, take_over: bool) -> Step | None:
        """Anything but a workload."""
        ref = Document(body).ref
        copy = self._copies[member].get(ref)
        stage = WriteStage.ROUTES if is_route(ref) else _STAGES.get(ref[:2], WriteStage.NEEDS)
        if copy and is_stand_in(body):
            return None
        if copy and copy.is_leaving:
            self._refuse(member, ref, "it is being deleted; apply again when it has gone")
        elif may_write(copy, self._fleet, take_over=take_over):
            return self._add(member, stage, marked(body, self._fleet), copy)
        elif stage != WriteStage.NAMESPACES:
            self.warnings.append(f"cluster {member}: {ref} is not ours, so it is left as it is")
        return None

    def remove_made(self, member: str, copy: Copy) -> None:
        """Something that was made to steer a Service's traffic, and that no policy asks for any more."""
        if copy.fleet == self._fleet:
            is_first = is_route(Document(copy.body).ref)
            self._delete(member, WriteStage.OLD_ROUTES if is_first else WriteStage.OLD_TARGETS, copy)

    def remove_all_but(self, single: Copied) -> None:
        """Our other copies of what must run in one member."""
        ref = single.document.ref
        for name, copies in self._copies.items():
            if single.clusters and name not in single.clusters and (copy := copies.get(ref)):
                if may_write(copy, self._fleet, take_over=single.policy.conduct.take_over):
                    self._delete(name, WriteStage.WORKLOADS, copy)
                else:
                    self.warnings.append(f"cluster {name}: {ref} is not ours, so it runs there too")

    def add_workload(self, decision: Decision, contents: Mapping[str, Contents]) -> None:
        """With its autoscaler."""
        workload, ref = decision.workload, decision.workload.ref
        copies = {name: each[ref] for name, each in self._copies.items() if ref in each}
        wanted = {
            name: marked(with_share(contents[name][ref], share), self._fleet) for name, share in decision.shares.items()
        }
        refusals = [*self._objections(decision, copies, wanted), *self._skipped_steps(decision, wanted, contents)]
        if refusals:
            for member, why in refusals:
                self._refuse(member, ref, why)
            return
        scaled = {name for name in wanted if workload.autoscaler or self._holdings[name].is_autoscaled(ref)}
        steps = [
            self._add(name, WriteStage.WORKLOADS, body, copies.get(name), is_autoscaled=name in scaled)
            for name, body in wanted.items()
        ]
        # A copy without replicas is no part of the present shares that a plan keeps when it falls short.
        leaving = [name for name in copies if name not in wanted and (copies[name].replicas or not decision.message)]
        steps += [self._delete(name, WriteStage.WORKLOADS, copies[name]) for name in leaving]
        if workload.autoscaler:
            steps += self._autoscalers(decision, workload.autoscaler[0].ref, contents, leaving)
        else:
            self.warnings += (
                f"cluster {name}: an autoscaler there scales {ref}, so it keeps its count of {copies[name].replicas}"
                for name in sorted(scaled & copies.keys())
                if copies[name].replicas != decision.shares[name]
            )
        if kind_for(ref[:2]).runs_once:
            self.warnings += _left_undone(decision, copies, wanted)
        else:
            self._order(decision, copies, scaled, list(filter(None, steps)))
            _keep_claims(decision, [each for each in steps if each and each.stage == WriteStage.WORKLOADS])

    def _objections(
        self, decision: Decision, copies: Mapping[str, Copy], wanted: Mapping[str, Body]
    ) -> Iterator[tuple[str, str]]:
        policy, staying = decision.workload.policy, copies.keys() & wanted.keys()
        for name, copy in copies.items():
            if not may_write(copy, self._fleet, take_over=policy.conduct.take_over):
                whose = f"it belongs to the fleet {copy.fleet}" if copy.fleet else "no fleet made it"
                yield name, f"not ours: {whose}, and {policy.ref} does not allow taking it over"
            elif name in staying and copy.is_leaving:
                yield name, "it is being deleted; apply again when it has gone"

    def _skipped_steps(
        self, decision: Decision, wanted: Mapping[str, Body], contents: Mapping[str, Contents]
    ) -> Iterator[tuple[str, str]]:
        ref, policy = decision.workload.ref, decision.workload.policy
        staying = [name for name in wanted if ref in self._copies[name]]
        for name in staying if not decision.workload.kind.runs_once else ():
            copies = self._copies[name]
            is_new = copies[ref].revision != Copy(wanted[name]).revision
            if policy.conduct.canary:
                ours = [each for each in versioned(ref, contents[name])[1:] if each in copies and copies[each].revision]
                changed = (
                    Copy(marked(contents[name][each], self._fleet)).revision != copies[each].revision for each in ours
                )
                if is_new or any(changed):
                    yield name, f"{policy.ref} tries changes in a canary first, which only `fleet run` does"
            elif is_new and policy.conduct.one_at_a_time and len(staying) > 1:
                yield name, f"{policy.ref} rolls changes out one member at a time, which only `fleet run` does"

    def _autoscalers(
        self, decision: Decision, ref: Ref, contents: Mapping[str, Contents], leaving: list[str]
    ) -> Iterator[Step | None]:
        for name in decision.shares:
            yield self.add_object(name, contents[name][ref], take_over=decision.workload.policy.conduct.take_over)
        for name in leaving:
            if (copy := self._copies[name].get(ref)) and copy.fleet == self._fleet:
                yield self._delete(name, WriteStage.AUTOSCALERS, copy)

    def _order(self, decision: Decision, copies: Mapping[str, Copy], scaled: set[str], steps: list[Step]) -> None:
        """New before old."""
        shares, present = decision.shares, {name: copy.replicas for name, copy in copies.items()}
        shrinking = {name for name, count in present.items() if shares.get(name, 0) < count}
        # An autoscaled copy keeps its count, so it shrinks only by its autoscaler's limits.
        shrinking -= scaled
        shrinking |= {step.change.cluster for step in steps if _cuts(step, present.get(step.change.cluster, 0))}
        # A move that was cut short looks like a scale-down that spares some member, and must go on waiting.
        gives_up_ready = any(copies[name].ready > shares.get(name, 0) for name in shrinking)
        may_be_resumed = gives_up_ready and bool(shares.keys() - shrinking)
        then = [step for step in steps if step.change.cluster in shrinking]
        if then and (is_move(present, shares) or may_be_resumed):
            for step in then:
                step.change.waits = True
            first = [step for step in steps if step not in then]
            model = decision.workload.kind.model
            taught = model if issubclass(model, Taught) else None
            self.moves.append(Move(decision.workload.document, shares, scaled, first, then, taught))

    def _add(
        self, member: str, stage: WriteStage, wanted: Body, copy: Copy | None, *, is_autoscaled: bool = False
    ) -> Step | None:
        document, target = Document(wanted), Copy(wanted)
        change = MemberChange(member, *document.ref[1:], "update" if copy else "create")
        if stage == WriteStage.WORKLOADS and workload_kind(wanted).count_field:
            change.previous = copy.replicas if copy else None
            change.replicas = copy.replicas if copy and is_autoscaled else target.replicas
            is_unchanged = copy and copy.fleet == self._fleet and copy.revision == target.revision
            if is_unchanged and change.previous != change.replicas:
                change.action = "scale"
        if copy and copy.fleet != self._fleet:
            change.message = "taken over"
        return self._keep_if_it_writes(Step(change, stage, document, copy, is_autoscaled))

    def _delete(self, member: str, stage: WriteStage, copy: Copy) -> Step | None:
        document = Document(copy.body)
        change = MemberChange(member, *document.ref[1:], "delete", copy.replicas if copy.kind.count_field else None)
        return self._keep_if_it_writes(Step(change, stage, document, copy, False))

    def _keep_if_it_writes(self, step: Step) -> Step | None:
        if step.write(step.copy) is None:
            return None
        self.steps.append(step)
        return step

    def _refuse(self, member: str, ref: Ref, why: str) -> None:
        self.refusals.append(MemberChange(member, *ref[1:], "refuse", message=why))


def _keep_claims(decision: Decision, steps: list[Step]) -> None:
    workload = decision.workload
    for step in steps:
        if step.copy and claims_of([step.copy.body]):
            staying = decision.shares.get(step.change.cluster, 0)
            # Without leave, a wait that looks like a move can only be a scale-down's.
            is_moving = step.change.waits and workload.policy.conduct.failover.stateful
            replicas = staying if step.is_autoscaled and not is_moving else step.copy.replicas
            if must_keep_claims(step.copy.body, replicas, staying, workload.replicas, is_moving=is_moving):
                step.keeps_claims_beyond = staying


def _cuts(step: Step, replicas: int) -> bool:
    """Whether an autoscaler's new limits may make it remove some of these replicas."""
    if step.stage != WriteStage.AUTOSCALERS or step.copy is None:
        return False
    before, after = step.copy.body["spec"], step.document.body["spec"]
    return bool(after["maxReplicas"] < replicas or after.get("minReplicas", 1) < before.get("minReplicas", 1))


def _left_undone(decision: Decision, copies: Mapping[str, Copy], wanted: Mapping[str, Body]) -> Iterator[str]:
    """What the input asks of something that has started, and cannot have."""
    workload, advice = decision.workload, "to run it anew, delete it in every member"
    if takes_edits(workload.kind):
        return
    if stale := [name for name in wanted if name in copies and copies[name].revision != Copy(wanted[name]).revision]:
        yield f"{workload.ref} has started in {', '.join(stale)} with another spec, which it keeps; {advice}"
    asked = workload.document.body["spec"].get("completions")
    counts = [each.body["spec"].get("completions", 0) for each in copies.values()]
    held = min(counts, default=0) if workload.policy.strategy == "Replicate" else sum(counts)
    if copies and asked is not None and held != asked:
        yield f"{workload.ref} has started with {held} completions, not {asked}; {advice}"
