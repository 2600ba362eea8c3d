"""`released/` holds what commit f3da2df wrote: a snapshot of a small cluster, and `plan -o json` of that snapshot."""

import json
from pathlib import Path

from tests.cli.command import answer

RELEASED = Path(__file__).parent / "released"
SNAPSHOT = RELEASED / "snapshot.json"


def test_it_opens_whole():
    assert answer("snapshot", "-f", SNAPSHOT) == json.loads(SNAPSHOT.read_text())


def test_it_gives_the_same_plan_and_no_pod_is_moved():
    then, now = json.loads((RELEASED / "plan.json").read_text()), answer("plan", "-f", SNAPSHOT)

    def decisions(plan):
        pods = [(each["name"], each["node"], each["victims"]) for each in plan["pods"]]
        return plan["summary"], pods, [(each["name"], each["placed"], each["domain"]) for each in plan["gangs"]]

    assert decisions(now) == decisions(then)
    assert (now["summary"]["evicted"], now["removed"], now["rollouts"], now["warnings"]) == (0, [], [], [])
