"""The findings of `resilience`."""

import pytest

from moorage import load
from moorage.config.settings import load_settings
from moorage.planning.plan import Question, answer
from moorage.planning.weak_points import checked_resilience
from tests.cli.command import deployment, listed, moorage, node
from tests.support.checks import found, owned, replica, stored

ZONE = "topology.kubernetes.io/zone"
NODES = [stored(node(name), labels={ZONE: zone}) for name, zone in (("a", "x"), ("b", "x"), ("c", "y"))]
OUTAGE, BROKEN = "outage=default/Deployment/web", "budget-broken=default/PodDisruptionBudget/web"


def on(*nodes, **spec):
    return [replica(f"web-{number}", name, **spec) for number, name in enumerate(nodes)]


def budget(**spec):
    spec["selector"] = {"matchLabels": {"app": "web"}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec}


UNREADY = replica("web-9", "c") | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}}
CASES = {
    "replicas in two zones": (on(*"ac"), [], []),
    "all on one node": (on(*"aa"), ["node a", "zone x"], [OUTAGE]),
    "all in one zone": (on(*"ab"), ["zone x"], [OUTAGE]),
    "one that is not ready does not help": ([*on(*"ab"), UNREADY], ["zone x"], [OUTAGE]),
    "an only replica is told, and passes": (on("a"), ["node a", "zone x"], []),
    "a Job serves nobody": ([owned(each, "batch/v1", "Job", "j") for each in on(*"aa")], [], []),
    "a budget that holds": ([*on(*"abc"), budget(minAvailable=1)], [], []),
    "one that a zone breaks": ([*on(*"abc"), budget(maxUnavailable=1)], ["zone x"], [BROKEN]),
    "a pod that is never replaced": (
        on(*"ac", tolerations=[{"operator": "Exists"}]),
        [],
        ["never-replaced=default/Deployment/web"],
    ),
    "a stranded pod": (on(*"abc", cpu="3"), [], ["stranded=default/Deployment/web"]),
    "what the dump had is nothing against a manifest": ([*on(*"ab"), deployment("api", 0)], ["zone x"], []),
    "what the manifest brings is": (
        [*on(*"ac"), deployment("api", 1, cpu="4")],
        ["node b", "zone x"],
        ["stranded=default/Deployment/api"],
    ),
}


@pytest.mark.parametrize(("objects", "exposed", "findings"), CASES.values(), ids=list(CASES))
def test_weak_points(objects, exposed, findings):
    question = Question(load(objects=[*NODES, *objects]), *load_settings(None, None, ()))

    result = checked_resilience(question, answer(question))

    assert [f"{each.level} {each.domain}" for each in result.exposures] == exposed
    assert sorted(found(result)) == findings


def test_the_command_says_so():
    done = moorage("resilience", "--check", "-f", "-", stdin=listed(*NODES, *on(*"ab")))

    assert done.returncode == 1
    assert "/web\n    all its 2 ready replicas are down at once, without any one of: zone x" in done.stdout
    assert f"{OUTAGE}\n    without zone x, all its 2" in done.stderr


@pytest.mark.parametrize("form", ["json", "markdown"])
def test_findings_are_written_without_a_check_too(form):
    done = moorage("resilience", "-o", form, "-f", "-", stdin=listed(*NODES, *on(*"ab")))

    assert done.returncode == 0
    assert "outage" in done.stdout
