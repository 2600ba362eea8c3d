"""What a plan failed to do, as warnings for the answers that build on it and do not show it."""

from collections.abc import Iterator

from moorage.planning.results import Plan


def setbacks(plan: Plan) -> Iterator[str]:
    blocked = plan.disruption.blocked if plan.disruption else []
    if blocked:
        first = blocked[0]
        others = f" (and {len(blocked) - 1:,} more)" if len(blocked) > 1 else ""
        yield f"the drain is blocked: {first.namespace}/{first.name}{others} stays on {first.node}: {first.message}"
    for each in plan.rollouts:
        if each.stalled:
            yield f"the roll-out of {each.kind} {each.namespace}/{each.name} stalls: {each.message}"
