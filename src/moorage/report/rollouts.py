"""Roll-outs and scaling down, for people."""

from collections.abc import Iterator

from moorage.planning.results import Plan
from moorage.report.text import MAX_NAMES, Line, counted, left_out, some
from moorage.simulation.results import Rollout

MAX_ROLLOUTS = 20


def rollout_lines(plan: Plan, wide: bool) -> Iterator[Line]:
    if plan.rollouts:
        limit = None if wide else MAX_ROLLOUTS
        yield Line("Roll-outs", "bold")
        for rollout in sorted(plan.rollouts, key=lambda each: not each.stalled)[:limit]:
            yield Line(f"  {_headline(rollout)}", "bold red" if rollout.stalled else "none")
            if rollout.message:
                yield Line(f"    {rollout.message}")
        yield from left_out(plan.rollouts, limit, "roll-out")
    if plan.removed:
        if plan.rollouts:
            yield Line()
        yield Line("Removed", "bold")
        yield Line(f"  {some(plan.removed, None if wide else MAX_NAMES)}")


def _headline(rollout: Rollout) -> str:
    if rollout.stalled:
        ending = f"stalls at step {rollout.steps:,}"
    elif rollout.message and not rollout.steps:
        ending = "does not start"
    else:
        ending = f"{'stops after' if rollout.message else 'finishes in'} {counted(rollout.steps, 'step')}"
    total = counted(rollout.replicas, "group" if rollout.kind == "LeaderWorkerSet" else "pod")
    return f"{rollout.kind} {rollout.namespace}/{rollout.name} {ending}, with {rollout.updated:,} of {total} updated"
