"""What Volcano's scheduler does to the status of PodGroups whose pods are Moorage's, and a stand-in that replays it."""

from moorage.api.gangs.volcano import GROUP_NAME
from tests.support import builders
from tests.support.builders import document, with_metadata
from tests.support.cluster import ApiError
from tests.support.live import pod
from tests.support.live_gangs import POD_GROUP
from tests.support.volcano import SCHEDULER

RECORDER = SCHEDULER._replace(project="volcano-scheduler")
PHASES = ("Pending", "Inqueue", "Running", "Unknown")
SITUATIONS = {
    "waiting": (None, None),
    "starting-in-part": ("Pending", None),
    "running-in-part": ("Running", None),
    "running": ("Running", "Running"),
}
"""The phase of each of a gang's two pods, or None if it fits on no node."""
NODE = builders.node("large", "64")


def gang_in(situation, name):
    yield document(*POD_GROUP.rsplit("/", 1), name, "default", spec={"minMember": 2, "queue": "default"})
    for rank, phase in enumerate(SITUATIONS[situation]):
        made = pod(f"{name}-{rank}", "1", nodeName="large") if phase else pod(f"{name}-{rank}", "1000")
        # The simulated kubelet would start it.
        annotations = {GROUP_NAME: name} | ({"sandbox.moorage.dev/start-delay": "1h"} if phase == "Pending" else {})
        yield with_metadata(made, annotations=annotations) | ({"status": {"phase": phase}} if phase else {})


def essence(status):
    """Less what differs from one cycle to the next, which is also what the scheduler leaves out when it compares."""
    conditions = [
        {key: each[key] for key in ("type", "status", "reason", "message") if each.get(key)}
        for each in status.get("conditions") or ()
    ]
    return {"phase": status.get("phase"), "running": status.get("running", 0), "conditions": conditions}


def one_cycle(cluster, situations):
    """Do to each named PodGroup what the scheduler did in that situation. Returns the names of those that it wrote."""
    recorded, written = RECORDER.recorded(), []
    for name, situation in situations.items():
        group = cluster.get(POD_GROUP, name)
        found = group["status"]
        theirs = recorded[f"{situation}, {found['phase']}"]
        conditions = {each["type"]: each for each in found.get("conditions") or ()}
        conditions |= {each["type"]: each | {"transitionID": "a-cycle"} for each in theirs["conditions"]}
        status = found | theirs | {"conditions": list(conditions.values())}
        if essence(status) != essence(found):
            written.append(name)
            try:
                cluster.call("PUT", cluster.path(POD_GROUP, name), group | {"status": status})
            except ApiError as error:
                if error.status != 409:
                    raise
    return written
