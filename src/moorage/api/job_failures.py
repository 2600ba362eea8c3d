"""What the eviction of its pods does to a Job."""

from math import inf

from moorage.api.controllers import FailureRule, Job
from moorage.api.meta import Object

_KILLED = (137, 143)
"""The exit codes of a container that SIGKILL or SIGTERM ends."""
_NO_LIMIT = 2**31 - 1


def backoff_limit(job: Job) -> int:
    default = 6 if job.spec.backoff_limit_per_index is None else _NO_LIMIT
    return default if job.spec.backoff_limit is None else job.spec.backoff_limit


def action_on_disruption(job: Job) -> str:
    rules = job.spec.pod_failure_policy.rules if job.spec.pod_failure_policy else ()
    return next((rule.action for rule in rules if _matches_disruption(rule)), "Count")


def evictions_survived(job: Object) -> float:
    """How many more of its pods can be evicted and are certain to be made again."""
    if not isinstance(job, Job):  # Volcano's has the same kind.
        return inf
    action, per_index = action_on_disruption(job), job.spec.backoff_limit_per_index
    if action == "Ignore":
        return inf
    # Any one index may have had all the failures so far.
    if action != "Count" or (per_index is not None and per_index <= job.status.failed):
        return 0
    return max(0, backoff_limit(job) - job.status.failed)


def _matches_disruption(rule: FailureRule) -> bool:
    """Which signal ends the container is not known, so the one that does the Job more harm counts."""
    if codes := rule.on_exit_codes:
        matches = [(code in codes.values) == (codes.operator == "In") for code in _KILLED]
        return all(matches) if rule.action == "Ignore" else any(matches)
    return any(each.type == "DisruptionTarget" and each.status in ("", "True") for each in rule.on_pod_conditions)
