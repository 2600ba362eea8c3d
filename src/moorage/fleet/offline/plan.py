"""Which clusters get each workload."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import islice

from moorage.api.documents import Ref
from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding, object_path
from moorage.api.gangs import member_of
from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.fleet.control.copies import Copy, with_share
from moorage.fleet.decide.claims import deletes_claims, retain_claims
from moorage.fleet.decide.cleaning import cleaned
from moorage.fleet.decide.decision import Decision, Situation
from moorage.fleet.decide.handover import is_move, must_keep_claims
from moorage.fleet.decide.once import has_one_home
from moorage.fleet.decide.planner import Planner, Survey
from moorage.fleet.decide.rendering import Contents, Renderer
from moorage.fleet.decide.sites import Matrix, Sites, pool_nodes
from moorage.fleet.decide.situation import Holding, State, situation_of, why_stuck
from moorage.fleet.decide.workloads import PolicySelection, Workload
from moorage.fleet.formats.hub import Hub
from moorage.fleet.formats.kubefed import TYPES_GROUP
from moorage.fleet.offline.measurements import Ask, Measurements
from moorage.fleet.offline.members import Members, MemberSource, as_fleet_reads, hub_documents
from moorage.fleet.offline.results import CopiedObject, FleetGang, FleetPlan, FleetPod, PlannedWorkload
from moorage.gangs.status import whereabouts
from moorage.manifests import Other
from moorage.planning import doubts
from moorage.planning.inputs import Input
from moorage.planning.results import Summary
from moorage.workloads.kinds import kind_for
from moorage.workloads.replicas import Replicas


def read_hub(source: Input) -> Hub:
    return Hub(hub_documents(source._manifests, source._namespace), kinds=source._manifests.kinds)


class FleetPlanning:
    """Decides everything as it is built. Raises InputError."""

    def __init__(
        self,
        source: Input,
        members: Mapping[str, MemberSource],
        *,
        lose: Sequence[str] = (),
        latency: Matrix | None = None,
        ask: Ask | None = None,
        config: ConfigPath = None,
        preset: str | None = None,
        plugins: PluginSources = (),
        seed: int = 0,
        skips_suspended: bool = False,
        given: Mapping[str, Collection[Ref]] = {},
    ) -> None:
        """`given` is what each member is known to have been given. Its dump may not show every kind."""
        settings, self._warnings = load_settings(config, preset, plugins)
        self._settings, self._namespace = settings, source._namespace
        source = as_fleet_reads(source)
        self._manifests, self.hub = source._manifests, read_hub(source)
        selection = PolicySelection(self.hub)
        placed = [*selection.workloads, *(ref for ref in selection.others if kind_for(ref[:2]).runs)]
        self.members = Members(members, self.hub, settings, seed, placed)
        self._given = {
            ref: [name for name in self.members.inputs if ref in given.get(name, ())] for ref in selection.settling
        }
        self._lost = {member for name in lose for member in self._members_in(name)}
        self._ready = [name for name in self.members.inputs if name not in self._lost]
        absent = {name: f"is unknown: {why}" for name, why in self.members.unknown.items()}
        absent |= dict.fromkeys(self._lost, "is lost")
        sites = Sites(self.members.sites, latency or {})
        self._holdings = {ref: self._holdings_of(ref) for ref in selection.workloads}
        self._measurements = Measurements(selection.workloads.values(), ask, sites, absent, self._shares)
        self._situations = {ref: situation_of(each, self._holdings[ref]) for ref, each in selection.workloads.items()}
        survey = Survey(sites, absent, self.members.member, lambda each: self._situations[each.ref], self.holders_of)
        self.planner = Planner(self.hub, selection, survey)
        self.planner.decide_all(skips_suspended=skips_suspended)

    def result(self) -> FleetPlan:
        decisions = [self.planner.decisions[ref] for ref in self.planner.workloads]
        pods = [pod for decision in decisions for pod in _pods(decision)]
        placed = sum(pod.node is not None for pod in pods)
        with_pools = (self.members.member(name) for name in self._ready if self.members.sites[name].node_pools)
        added = sum(sum(pool_nodes(each.cluster).values()) for each in with_pools)
        nodes = added + sum(len(self.members.nodes_of(name)) for name in self._ready)
        workloads = [
            _planned(each, self._shares(each.workload), self._situations[each.workload.ref]) for each in decisions
        ]
        for planned, decision in zip(workloads, decisions, strict=True):
            planned.notes += filter(None, [self._measurements.notes.get(decision.workload.ref)])
        workloads += [PlannedWorkload(*each.ref[1:], {}, "no policy selects it") for each in self.planner.unselected]
        unplanned = [each for each in self._manifests.unplanned if not self._is_planned(each)]
        objects = [
            CopiedObject(*each.document.ref[1:], list(each.clusters), each.message or None)
            for each in self.planner.copied()
        ]
        everything: list[PlannedWorkload | CopiedObject] = [*workloads, *objects]
        shortfalls = (
            Finding(Code.SHORT, object_path(each.namespace, each.kind, each.name), each.message)
            for each in everything
            if each.message
        )
        return FleetPlan(
            summary=Summary(placed, len(pods) - placed, 0, nodes, added),
            pods=pods,
            gangs=[gang for gang, _ in self.gangs()],
            workloads=workloads,
            objects=objects,
            members={name: self._state(name) for name in self.members.sites},
            warnings=list(self._all_warnings()),
            unplanned=[f"{each.kind}/{each.name}" for each in unplanned],
            findings=[*shortfalls, *doubts.unplanned(unplanned, self._namespace), *self._doubts()],
        )

    def _doubts(self) -> Iterator[Finding]:
        dumps = {name: each._manifests for name, each in self.members.inputs.items()}
        yield from doubts.reading_doubts(self._manifests, (file for each in dumps.values() for file in each.files))
        yield from doubts.unreadable(self._manifests, overlaid=False)
        yield from doubts.left_to_a_queue(self._manifests, {name: dumps[name] for name in self._ready})
        yield from doubts.uncalled_extenders(self._settings)
        for ref, doubt in self._measurements.doubts.items():
            yield Finding(Code.UNREAD, object_path(ref.namespace, ref.kind, ref.name), doubt)
        for name, why in self.members.unknown.items():
            yield Finding(Code.UNREAD, f"Cluster/{name}", f"what it has and runs is unknown: {why}")
        for name in self._ready:
            found = [*doubts.reading_doubts(dumps[name]), *doubts.unreadable(dumps[name], overlaid=True)]
            yield from (Finding(each.code, each.object, f"cluster {name}: {each.message}") for each in found)
            if doubt := self.members.holdings[name].doubt:
                yield Finding(Code.UNREAD, f"Cluster/{name}", doubt)
            yield from self._doubts_about_new_pods(name)

    def _doubts_about_new_pods(self, name: str) -> Iterator[Finding]:
        given = [each.workload for each in self.planner.decisions.values() if name in self._gaining[each.workload.ref]]
        dump = self.members.inputs[name]._manifests
        schedulers = doubts.Schedulers(dump, self._settings, (each.kind for each in given))
        for workload in given:
            ref, replicas = workload.ref, self._replicas_in(name, workload)
            found: dict[tuple[Code, str], None] = {}
            for pod in (pod for replica in islice(replicas, 1) for pod in replica.pods):
                found[Code.UNKNOWN_SCHEDULER, schedulers.doubt(pod.spec.scheduler_name)] = None
                found[Code.INJECTION, self.members.member(name).unknown_injection(pod)] = None
            about = object_path(ref.namespace, ref.kind, ref.name)
            yield from (Finding(code, about, f"cluster {name}: {message}") for code, message in found if message)

    @cached_property
    def _gaining(self) -> dict[Ref, set[str]]:
        """The members in which each workload gets new pods."""
        return {ref: {pod.cluster for pod in each.pods} for ref, each in self.planner.decisions.items()}

    def gangs(self) -> Iterator[tuple[FleetGang, list[str]]]:
        """Those that were placed, each with its pods' nodes."""
        for ref in self.planner.workloads:
            yield from self._gangs(self.planner.decisions[ref])

    def contents(self, *, with_secrets: bool) -> tuple[dict[str, Contents], list[str]]:
        """What each member that could be read should have, which is nothing if it is lost, and warnings."""
        renderer = Renderer(self.hub, self.members.sites, with_secrets=with_secrets)
        contents = renderer.everything(self.planner.decisions.values(), self.planner.copied())
        for decision in self.planner.decisions.values():
            self._spare_what_runs(decision, contents)
        return {name: {} if name in self._lost else contents[name] for name in self.members.inputs}, renderer.warnings

    def _spare_what_runs(self, decision: Decision, contents: Mapping[str, Contents]) -> None:
        """Whoever applies these manifests knows nothing of started Jobs, and would delete claims with their owner."""
        ref, situation = decision.workload.ref, self._situations[decision.workload.ref]
        is_moving = is_move(situation.present, decision.shares)
        for name, holding in self._holdings[ref].items():
            if holding.copy is None or not holding.share:
                continue
            share, body = decision.shares.get(name, 0), contents[name].get(ref)
            if body and situation.has_started and "completions" in holding.copy["spec"]:
                contents[name][ref] = with_share(body, share, holding.copy["spec"]["completions"])
            replicas = share if share and holding.is_autoscaled else Copy(holding.copy).replicas
            is_due = must_keep_claims(holding.copy, replicas, share, decision.workload.replicas, is_moving=is_moving)
            if is_due and deletes_claims(body or holding.copy):
                contents[name][ref] = kept = deepcopy(body) if body else with_share(cleaned(holding.copy), 0)
                retain_claims(kept)

    def _is_planned(self, other: Other) -> bool:
        """Of those that the reader takes for unplanned."""
        return _is_unwrapped(other.api_version) or (other.kind, other.location, other.name) in self._housed

    @cached_property
    def _housed(self) -> set[tuple[str, str, str]]:
        housed = (each.document for each in self.planner.copied() if has_one_home(each.document.ref, each.policy))
        return {(each.ref.kind, each.location, each.ref.name) for each in housed}

    def _replicas_in(self, member: str, workload: Workload) -> Replicas:
        return self.members.member(member).as_made_here(workload.wish(self.members.sites[member])).replicas

    def _members_in(self, name: str) -> list[str]:
        sites = self.members.sites
        if name in sites:
            return [name]
        if name and (found := [each for each, site in sites.items() if name in (site.region, site.provider)]):
            return found
        raise InputError(
            f"--lose {name}: no cluster, region or provider has that name; the clusters are {', '.join(sites)}"
        )

    def _state(self, name: str) -> str:
        return "lost" if name in self._lost else "ready" if name in self.members.inputs else "unknown"

    def _shares(self, workload: Workload) -> dict[str, int]:
        return {name: each.share for name, each in self._holdings[workload.ref].items() if each.share}

    def _holdings_of(self, ref: Ref) -> dict[str, Holding]:
        members = self.members
        return {name: each.of(ref, members.sites[name], self._health(name)) for name, each in members.holdings.items()}

    def _health(self, name: str) -> State:
        return "lost" if name in self._lost else "usable"

    def holders_of(self, ref: Ref) -> Mapping[str, State]:
        return {name: self._health(name) for name in (*self.members.holders_of(ref), *self._given.get(ref, ()))}

    def _gangs(self, decision: Decision) -> Iterator[tuple[FleetGang, list[str]]]:
        workload = decision.workload
        if workload.wish().replicas.gang is None:
            return
        for name in sorted({pod.cluster for pod in decision.pods}):
            cluster = self.members.member(name).cluster
            rows = {pod.name: cluster.nodes.row_of[pod.node] for pod in decision.pods if pod.cluster == name}
            replicas = islice(self._replicas_in(name, workload), decision.shares[name])
            by_gang: dict[str, list[int]] = {}
            for pod in (pod for replica in replicas for pod in replica.pods if pod.metadata.name in rows):
                if member := member_of(pod):
                    by_gang.setdefault(member.gang.name, []).append(rows[pod.metadata.name])
            for gang, seats in by_gang.items():
                tier, noun, domain = whereabouts(cluster, seats, None)
                planned = FleetGang(
                    workload.ref.namespace, gang, True, tier, domain, None, len(seats), 0, noun, cluster=name
                )
                yield planned, [cluster.nodes.names[row] for row in seats]

    def _all_warnings(self) -> Iterator[str]:
        yield from self._warnings
        for warning in self._manifests.warnings:
            is_housed = any(
                warning.startswith(f"{at}: {kind} ") and f"/{name}: not planned" in warning
                for kind, at, name in self._housed
            )
            if not is_housed and not _is_unwrapped(warning.rpartition("not planned, because ")[2]):
                yield warning
        yield from self.hub.warnings
        yield from self._measurements.doubts.values()
        yield from (warning for _, warning in self.hub.loose_ends(self.members.sites))
        for name, why in self.members.unknown.items():
            yield f"cluster {name} is unknown, so what it runs is not counted and it is given nothing: {why}"
        for name, holdings in self.members.holdings.items():
            if holdings.doubt:
                yield f"cluster {name}: {holdings.doubt}; what they scale is taken for a share"
        yield from (f"cluster {name} has no nodes" for name in self._ready if not self.members.nodes_of(name))
        policies = {each.policy.ref: each.policy for each in self.planner.workloads.values()}
        for policy in policies.values():
            for other in (other for relation in policy.relations for other in relation.others):
                if other not in self.hub.objects and not self.members.holders_of(other):
                    yield f"{policy.ref} keeps near to or apart from {other}, which is in no input and no member"
        for each in self.planner.copied():
            if not each.clusters and not each.message:
                yield f"{each.document.ref} goes nowhere: its policy allows no cluster, or its spread cannot be met"
        yield from self.members.warnings


def _is_unwrapped(api_version: str) -> bool:
    """The reader sees pod templates in these, and cannot know that the fleet unwraps them."""
    return api_version.startswith((f"{TYPES_GROUP}/", "policy.karmada.io/"))


def _planned(decision: Decision, previous: dict[str, int], situation: Situation) -> PlannedWorkload:
    workload, figures = decision.workload, decision.figures
    planned = PlannedWorkload(
        *workload.ref[1:],
        clusters=decision.shares,
        message="; ".join(filter(None, (why_stuck(workload.policy, situation), decision.message))) or None,
        previous=previous,
        policy=str(workload.policy.ref),
        notes=list(decision.notes),
        passed_over=dict(decision.passed_over),
        hourly_cost=None if figures.hourly_cost is None else round(figures.hourly_cost, 6),
        survivors=figures.survivors,
    )
    if routing := figures.routing:
        planned.mean_latency_ms, planned.worst_latency_ms = round(routing.mean_ms, 1), routing.worst_ms
        for place, flows in routing.flows.items():
            planned.routing[place] = {name: round(fraction, 3) for name, fraction in flows.items()}
    return planned


def _pods(decision: Decision) -> Iterator[FleetPod]:
    ref = decision.workload.ref
    title = f"{ref.kind}/{ref.name}"
    for pod in decision.pods:
        yield FleetPod(
            ref.namespace, pod.name, pod.node, workload=title, devices=list(pod.devices), cluster=pod.cluster
        )
    for cluster, count in decision.missing.items():
        done = decision.shares.get(cluster, 0) if cluster else sum(decision.shares.values())
        for replica in islice(decision.workload.wish().replicas, done, done + count):
            for source in replica.pods:
                yield FleetPod(
                    ref.namespace, source.metadata.name, None, decision.message, workload=title, cluster=cluster
                )
