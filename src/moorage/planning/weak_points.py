"""What `resilience --check` finds: the workloads that one loss would hurt."""

from collections.abc import Container, Iterator, Sequence

from msgspec.structs import asdict

from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding
from moorage.api.pod import Pod
from moorage.planning.exposures import Exposure, exposures
from moorage.planning.failures import by_owner, first_of, harms, preempted_for_good
from moorage.planning.plan import Question, answer_for_dump
from moorage.planning.resilience import Loss, Resilience, levels_to_lose, resilience
from moorage.planning.world import Outcome


class CheckedResilience(Resilience, kw_only=True):
    exposures: list[Exposure]
    findings: list[Finding]


# Whoever runs one replica has chosen to be down with its node.
_CODES = {"every-replica": Code.OUTAGE, "budget": Code.BUDGET_BROKEN}
_Weaknesses = dict[tuple[Code, str], dict[str, str]]
"""By code and object, what each loss would do."""


def checked_resilience(question: Question, outcome: Outcome, by: Sequence[str] = ()) -> CheckedResilience:
    result, found = _weaknesses(question, outcome, by)
    if found and outcome.plan.overlaid:
        hurting = {(each.level, each.domain) for each in result.losses if any(_of_loss(each, outcome))}
        for key, losses in _weaknesses_of_dump(question, by, hurting).items():
            if key in found:
                found[key] = {loss: text for loss, text in found[key].items() if loss not in losses}
    findings = [Finding(code, about, _in_short(losses)) for (code, about), losses in found.items() if losses]
    result.findings = [*outcome.plan.findings, *findings]
    return result


def unchecked_resilience(
    question: Question, outcome: Outcome, by: Sequence[str] = (), only: Container[tuple[str, str]] | None = None
) -> CheckedResilience:
    """Without findings, for which the losses may have to be played again on the dump alone."""
    losses = resilience(question, outcome, by, only)
    exposed = exposures(outcome.world, levels_to_lose(outcome, by))
    return CheckedResilience(**asdict(losses), exposures=exposed, findings=[])


def _weaknesses(
    question: Question, outcome: Outcome, by: Sequence[str], only: Container[tuple[str, str]] | None = None
) -> tuple[CheckedResilience, _Weaknesses]:
    result = unchecked_resilience(question, outcome, by, only)
    found: _Weaknesses = {}
    for loss, each in _of_losses(result, outcome):
        found.setdefault((each.code, each.object), {}).setdefault(loss, each.message)
    return result, found


def _weaknesses_of_dump(question: Question, by: Sequence[str], only: Container[tuple[str, str]]) -> _Weaknesses:
    if not any(type(each) is Pod and not each.is_new for each in question.source._manifests.objects):
        return {}
    try:
        return _weaknesses(*answer_for_dump(question), by, only)[1]
    except InputError:  # Only the manifests bring the nodes, or the label that `by` names.
        return {}


def _of_losses(result: CheckedResilience, outcome: Outcome) -> Iterator[tuple[str, Finding]]:
    for loss in result.losses:
        yield from ((f"{loss.level} {loss.domain}", each) for each in _of_loss(loss, outcome))
    for each in result.exposures:
        if code := _CODES.get(each.cause):
            yield f"{each.level} {each.domain}", Finding(code, each.object, each.message)


def _of_loss(loss: Loss, outcome: Outcome) -> Iterator[Finding]:
    for about, pods in by_owner(loss.stranded).items():
        yield Finding(Code.STRANDED, about, f"{first_of(pods)} cannot run: {pods[0].message}")
    yield from harms(loss.harmed, outcome.world)
    yield from preempted_for_good(loss.preempted, "a displaced pod", outcome.world)


def _in_short(losses: dict[str, str]) -> str:
    loss, text = next(iter(losses.items()))
    others = f" (or {len(losses) - 1:,} more)" if len(losses) > 1 else ""
    return f"without {loss}{others}, {text}"
