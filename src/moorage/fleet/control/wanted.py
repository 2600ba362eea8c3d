"""The objects that each member should have for a subject, at the counts that it is to run now."""

from moorage.fleet.control.copies import counted, marked
from moorage.fleet.control.scope import Scope
from moorage.fleet.control.subject import Subject
from moorage.fleet.decide.decision import Decision, Figures
from moorage.fleet.decide.planner import Copied
from moorage.fleet.decide.problem import Offer, Problem
from moorage.fleet.decide.rendering import Contents, Renderer
from moorage.fleet.decide.sites import Sites


def render(subject: Subject, scope: Scope, sites: Sites, fleet: str) -> dict[str, Contents]:
    """Raises InputError."""
    peers = _peers(subject, scope)
    inputs = [(each.ref, each.policy, each.serving, each.basis.allowed) for each in (subject, *peers)]
    if subject.wanted is not None and subject.rendered_from == inputs:
        return subject.wanted
    assert subject.document and subject.policy
    renderer = Renderer(scope.hub, sites.by_name, with_secrets=True)
    if subject.workload:
        contents = renderer.one(_decision(subject, sites), [_decision(each, sites) for each in peers])
    else:
        contents = renderer.everything((), [Copied(subject.document, subject.policy, list(subject.serving))])
    for name, share in subject.serving.items():
        if subject.workload and name in contents:
            contents[name][subject.ref] = counted(contents[name][subject.ref], share, subject.entries[name].completions)
    subject.rendered_from = inputs
    return {name: {ref: marked(body, fleet) for ref, body in each.items()} for name, each in contents.items() if each}


def _peers(subject: Subject, scope: Scope) -> list[Subject]:
    """A budget's parts, and a mesh's objects for a Service, follow the shares of all that it selects."""
    if subject.workload is None or not (scope.has_mesh or scope.selection.has_shared_budget):
        return []
    own = {each.ref for each in (subject.workload.selected_by if scope.has_mesh else subject.workload.budgets)}
    others = (each for each in scope.subjects.values() if each is not subject and each.is_active and not each.error)
    return [each for each in others if each.workload and any(other.ref in own for other in each.workload.selected_by)]


def _decision(subject: Subject, sites: Sites) -> Decision:
    workload = subject.workload
    assert workload is not None
    policy, routing = workload.policy, None
    shares = {name: share for name, share in subject.serving.items() if name in sites.by_name}
    if policy.mesh and policy.demand and shares:
        from moorage.fleet.decide.programme import best_routing

        known = (sites.by_name[name] for name in shares)
        offers = [Offer(site, 0, 0, latency_ms=sites.latencies(site, policy)) for site in known]
        problem = Problem(policy, workload.replicas, sum(shares.values()), offers)
        routing = best_routing(problem, shares)
    replicas = workload.autoscaler[1].within_limits(workload.replicas) if workload.autoscaler else workload.replicas
    allowed = [name for name in subject.basis.allowed if name in sites.by_name]
    return Decision(workload, shares, max(1, replicas), allowed=allowed, figures=Figures(routing=routing))
