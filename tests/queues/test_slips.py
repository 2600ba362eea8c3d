"""Mistakes that an administrator makes in queues, and what is said of them."""

import pytest

import moorage
from tests.cli.command import listed
from tests.cli.command import moorage as command
from tests.properties import queue_objects as q
from tests.support import builders as b

GPU = "nvidia.com/gpu"
NODES = [b.node(f"n{each}", "16", resources={GPU: "8"}) for each in range(2)]
FLAVOR, ENTRANCE = q.flavor("any", {}), q.local_queue("team", "team")


def team(**limits):
    flavors = [{"name": "any", "resources": [{"name": GPU, "nominalQuota": 16, **limits}]}]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    spec = {"cohortName": "all", "namespaceSelector": {}, "resourceGroups": groups}
    return b.document(q.KUEUE, "ClusterQueue", "team", spec=spec)


def template(name="main", **more):
    container = {"name": name, "image": "train", "resources": {"limits": {GPU: 8, **more}}}
    return {"spec": {"restartPolicy": "Never", "containers": [container]}}


def job(queue="team", priority=None, **more):
    labels = {q.QUEUE_NAME: queue} | ({q.PRIORITY_CLASS: priority} if priority else {})
    return b.document("batch/v1", "Job", "j", "default", labels, spec={"suspend": True, "template": template(**more)})


def volcano(**spec):
    return b.document(q.VOLCANO, "Queue", "v", spec=spec)


def load(*objects):
    return moorage.load(objects=[*NODES, FLAVOR, *objects])


SLIPS = {
    "Job default/j: LocalQueue default/taem is not in the input": [team(), ENTRANCE, job("taem")],
    "Job default/j: ClusterQueue taem is not in the input": [team(), q.local_queue("team", "taem"), job()],
    "Job default/j: WorkloadPriorityClass hihg is not in the input (did you mean high?)": [
        team(),
        ENTRANCE,
        q.priority_class("high", 9),
        job(priority="hihg"),
    ],
    f"ClusterQueue team: the lendingLimit of {GPU} in flavor any is above": [team(lendingLimit=17)],
    f"Queue v: spec.capability: no node has gpu (did you mean {GPU}?)": [volcano(capability={"gpu": 1})],
    "Queue v: spec.deserved: no node has memroy (did you mean memory?)": [volcano(deserved={"memroy": "1Gi"})],
    "Queue k: spec.resources.gpu.limit is 0 or left out": [
        b.document(q.KAI, "Queue", "k", spec={"resources": {"gpu": {"quota": 8}}})
    ],
}


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_gets_one_warning(message):
    (warning,) = moorage.plan(load(*SLIPS[message])).warnings

    assert warning.startswith(message)


def test_sound_queues_get_none():
    queues = team(lendingLimit=16), ENTRANCE, q.priority_class("high", 9), volcano(capability={"amd.com/gpu": 1})

    assert not moorage.plan(load(*queues, job(priority="high"))).warnings


def test_an_uncovered_resource_is_told_with_its_cure():
    (pod,) = moorage.plan(load(team(), ENTRANCE, job(cpu=1))).pods

    assert "has no quota for cpu, which its coveredResources must list" in pod.message


@pytest.mark.parametrize("target", ["queue/team", "clusterqueue/team", "lq/team", "cohort/all"])
def test_asking_to_explain_a_queue_leads_to_the_command_that_shows_it(target):
    with pytest.raises(moorage.InputError, match="moorage queues"):
        moorage.explain(load(team(), ENTRANCE), target)


def test_work_that_a_drain_only_moves_is_not_called_lost(tmp_path):
    owner = b.with_metadata(b.with_spec(job(), suspend=False), uid="j")
    pod = b.document("v1", "Pod", "j-0", "default", spec=template()["spec"] | {"nodeName": "n0"})
    pod = b.with_metadata(pod, uid="j-0", ownerReferences=q.owned_by("Job", "j"))
    (path := tmp_path / "dump.json").write_text(listed(*NODES, FLAVOR, team(), ENTRANCE, owner, pod))

    printed = command("plan", "-f", path, "--drain", "n0").stdout

    assert "team restarts default/Job/j." in printed
    assert "loses" not in printed


def test_a_missing_priority_class_fails_the_check(tmp_path):
    (path := tmp_path / "all.json").write_text(listed(*NODES, FLAVOR, team(), ENTRANCE, job(priority="high")))

    checked = command("plan", "-f", path, "--check")

    assert checked.returncode == 1
    assert "unplanned=default/Job/j" in checked.stdout + checked.stderr
