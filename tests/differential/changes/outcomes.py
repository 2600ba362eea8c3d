"""How a change ends for each workload: as the cluster shows it, and as a plan says it."""

from collections import Counter

from tests.differential.changes.rest import failed_indexes, holds, of_kind, selected
from tests.differential.changes.scenarios import REVISION


def happened(scenario, recording):
    """Counts by workload and fact. A fact that is not so is left out."""
    end, facts = recording["end"], Counter()
    for each in of_kind(end, "Pod"):
        if (node := each["spec"].get("nodeName")) not in scenario.lose:
            facts[_workload(each["metadata"]["name"]), "running" if node else "pending"] += 1
    facts.update((_workload(name), "blocked") for name in recording["blocked"])
    edited = {each["metadata"]["name"] for each in scenario.edits if _is_new(each["spec"]["template"])}
    for each in end:
        name = each["metadata"]["name"]
        if each["kind"] == "Job":
            # One whose index has failed can only fail, though it first lets the others end.
            facts[name, "failed"] = int(holds(each, "Failed") or failed_indexes(each) > 0)
        elif name in edited and each["kind"] in ("Deployment", "StatefulSet", "DaemonSet"):
            facts[name, "stalled"] = int(_is_stalled(each, selected(end, each)))
    return +facts


def _is_stalled(workload, pods):
    """It is meant to go on by itself, and `kubectl rollout status` would wait for ever."""
    spec, status = workload["spec"], workload["status"]
    strategy = spec.get("updateStrategy", {})
    if spec.get("paused") or strategy.get("type") == "OnDelete":
        return False
    if workload["kind"] == "DaemonSet":
        done = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0))
        return done < status["desiredNumberScheduled"]
    kept = strategy.get("rollingUpdate", {}).get("partition", 0)
    updated = [each for each in pods if _is_new(each) and holds(each, "Ready")]
    return len(updated) < spec["replicas"] - kept


def predicted(scenario, recording, plan):
    disruption, facts = plan.disruption, Counter()
    blocked = {each.name for each in disruption.blocked} if disruption else set()
    gone = {key.partition("/")[2] for key in plan.removed} | {each.name for each in plan.pods}
    for each in of_kind(recording["dump"], "Pod"):
        name, node = each["metadata"]["name"], each["spec"].get("nodeName")
        is_daemon = any(owner["kind"] == "DaemonSet" for owner in each["metadata"].get("ownerReferences", ()))
        is_evicted = node in scenario.drain and name not in blocked and not is_daemon
        if node and node not in scenario.lose and name not in gone and not is_evicted:
            facts[_workload(name), "running"] += 1
    for each in plan.pods:
        # A plan also lists the pods that are never made, with the reason.
        if each.node or "nodes are available" in each.message:
            facts[_workload(each.name), "running" if each.node else "pending"] += 1
    facts.update((_workload(name), "blocked") for name in blocked)
    facts.update((each.name, "stalled") for each in plan.rollouts if each.stalled)
    harmed = disruption.harmed if disruption else ()
    facts.update({(_workload(each.name), "failed") for each in harmed if "job" in each.cause})
    return facts


def _workload(pod_name):
    return pod_name.partition("-")[0]


def _is_new(pod):
    return pod["metadata"]["labels"][REVISION] == "new"
