"""What holds for every kind of workload, and for one that Moorage has never heard of."""

import json
from copy import deepcopy
from typing import NamedTuple

import pytest

import moorage
from moorage.api.documents import maps_in
from moorage.api.kinds import group_of
from moorage.api.meta import Count, Model, Object
from moorage.api.pod import Pod, PodTemplate
from moorage.fleet.control.copies import Copy
from moorage.fleet.offline.plan import FleetPlanning
from moorage.install.fleet import member_objects
from moorage.install.scheduler import reader_role
from moorage.manifests.overlay import to_fields
from moorage.planning.snapshot import snapshot
from moorage.workloads import prepare
from moorage.workloads.kinds import KINDS
from moorage.workloads.kinds.contract import WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, is_active
from tests.planning.test_capacity import command  # noqa: F401 - a fixture
from tests.support import kubeflow
from tests.support.builders import deployment, document, node, pod, pod_spec, typed, with_metadata, with_spec, workload
from tests.support.job_sets import job_set, role, runtime, train_job
from tests.support.ray import cluster_spec, group, ray_cluster, ray_job, ray_service
from tests.support.small_fleets import batch_job, cron_job, policy_for


class FlockKind(WorkloadKind):
    """Made up. No field has a name that another kind uses."""

    class model(Object, frozen=True):
        api_version, kind, plural = "birds.example.com/v1", "Flock", "flocks"

        class Spec(Model, frozen=True):
            birds: Count = 1
            bird: PodTemplate = PodTemplate()

        spec: Spec = Spec()

    short_names = ("fl",)
    count_field = "birds"
    pods_path = ("bird", "spec", "containers")
    name_label = "birds.example.com/flock"

    def templates(self, workload):
        return [workload.spec.bird]

    def reconcile(self, workload, inventory):
        pods = list(filter(is_active, inventory.claim(workload, Pod, self.selector(workload))))
        lacking = max(0, workload.spec.birds - len(pods))
        maker = PodMaker(workload, workload.spec.bird, {self.name_label: workload.metadata.name})
        return Shortfall(lacking, maker.replicas(lacking, inventory))

    def ready(self, count, spec, status):
        return status.get("flying", 0)


class Row(NamedTuple):
    """A workload named `w` whose pods take a core each, and what is right for it on two nodes of 8 cores."""

    manifest: dict
    short_name: str
    pods: int = 4
    more: int | None = 12
    """The further replicas that fit."""
    drain: str | None = "moves"
    shares: tuple = (2, 2)
    """In two such clusters, the smaller first. None for a kind that the fleet only copies."""
    rolls_out: bool = False
    ready: tuple = ({"readyReplicas": 3}, 3)
    """A status, and how many replicas it shows to be ready."""
    ended: dict | None = None
    started: int = 0
    """The pods of the Jobs that it starts, which are not its own."""


ONE_CORE = {"spec": pod_spec("1")}
RAY = cluster_spec(group("a", 3))
SPARK = {"driver": {"image": "spark"}, "executor": {"instances": 3}, "restartPolicy": {"type": "Always"}}
ROWS = {
    "Deployment": Row(deployment("w", 4, "1"), "deploy", rolls_out=True),
    "ReplicaSet": Row(workload("ReplicaSet", "w", 4, "1"), "rs"),
    "ReplicationController": Row(
        with_spec(workload("ReplicationController", "w", 4, "1"), selector={"app": "w"}) | {"apiVersion": "v1"}, "rc"
    ),
    "StatefulSet": Row(workload("StatefulSet", "w", 4, "1"), "sts", rolls_out=True),
    "DaemonSet": Row(
        workload("DaemonSet", "w", 4, "1"),
        "ds",
        pods=2,
        more=0,
        drain="stays",
        shares=(1, 1),
        rolls_out=True,
        ready=({"observedGeneration": 1, "numberReady": 2, "desiredNumberScheduled": 2}, 1),
    ),
    "Job": Row(
        batch_job(4, 10, "w"),
        "job.batch",
        ready=({"ready": 2, "succeeded": 8}, 4),
        ended={"conditions": [{"type": "Complete", "status": "True"}]},
    ),
    "CronJob": Row(cron_job("w"), "cj", pods=0, more=None, drain=None, shares=(1,), ready=({}, 1), started=1),
    "ScaledJob": Row(
        document("keda.sh/v1alpha1", "ScaledJob", "w", "default", spec={"jobTargetRef": {"template": ONE_CORE}}),
        "sj",
        pods=0,
        more=None,
        drain=None,
        shares=(),
        started=1,
    ),
    "Rollout": Row(
        deployment("w", 4, "1") | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"},
        "ro",
        shares=(),
        rolls_out=True,
    ),
    "LeaderWorkerSet": Row(
        document(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            "w",
            "default",
            spec={"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": ONE_CORE}},
        ),
        "lws",
        more=6,
        shares=(1, 1),
        rolls_out=True,
        ready=({"readyReplicas": 1}, 1),
    ),
    "Volcano's Job": Row(
        document(
            "batch.volcano.sh/v1alpha1", "Job", "w", "default", spec={"tasks": [{"replicas": 4, "template": ONE_CORE}]}
        ),
        "vcjob",
        more=3,
        shares=(1,),
        ready=({"state": {"phase": "Running"}}, 1),
        ended={"state": {"phase": "Completed"}},
    ),
    **{
        kind: Row(
            kubeflow.job(kind, roles, "w", cpu="1", **options),
            kind.lower(),
            more=3,
            shares=(1,),
            ready=({"conditions": [{"type": "Running", "status": "True"}]}, 1),
            ended={"conditions": [{"type": "Failed", "status": "True"}]},
        )
        for kind, roles, options in (
            ("PyTorchJob", {"Master": 1, "Worker": 3}, {}),
            ("TFJob", {"Worker": 4}, {"enableDynamicWorker": True}),
            ("XGBoostJob", {"Master": 1, "Worker": 3}, {"restart": "ExitCode"}),
            ("JAXJob", {"Worker": 4}, {"restart": "OnFailure"}),
            ("PaddleJob", {"Master": 2, "Worker": 2}, {}),
            ("MPIJob", {"Launcher": 1, "Worker": 3}, {}),
        )
    },
    "RayCluster": Row(ray_cluster(group("a", 3)), "raycluster", more=3, shares=(1,), ready=({"state": "ready"}, 1)),
    "RayJob": Row(
        ray_job(RAY, submissionMode="HTTPMode"),
        "rayjob",
        more=3,
        shares=(1,),
        ready=({"jobDeploymentStatus": "Running"}, 1),
        ended={"jobDeploymentStatus": "Failed"},
    ),
    "RayService": Row(
        ray_service(RAY), "rayservice", more=3, shares=(1,), rolls_out=True, ready=({"serviceStatus": "Running"}, 1)
    ),
    "RayCronJob": Row(
        document("ray.io/v1", "RayCronJob", "w", "default", spec={"jobTemplate": {"rayClusterSpec": RAY}}),
        "raycronjob",
        pods=0,
        more=None,
        drain=None,
        shares=(),
        started=5,
    ),
    "SparkApplication": Row(
        document("sparkoperator.k8s.io/v1beta2", "SparkApplication", "w", "default", spec=SPARK),
        "sparkapp",
        more=3,
        shares=(1,),
        ready=({"applicationState": {"state": "RUNNING"}}, 1),
        ended={"applicationState": {"state": "COMPLETED"}},
    ),
    "ScheduledSparkApplication": Row(
        document("sparkoperator.k8s.io/v1beta2", "ScheduledSparkApplication", "w", "default", spec={"template": SPARK}),
        "scheduledsparkapp",
        pods=0,
        more=None,
        drain=None,
        shares=(),
        started=4,
    ),
    "JobSet": Row(
        job_set(role("a", 2, 2, "1"), name="w"),
        "jobset",
        more=3,
        shares=(1,),
        ready=({"replicatedJobsStatus": [{"name": "a", "active": 2, "ready": 2}]}, 1),
        ended={"conditions": [{"type": "Completed", "status": "True"}]},
    ),
    "Pod": Row(
        pod("w", "1"),
        "po",
        pods=1,
        more=15,
        drain="is lost",
        shares=(1,),
        ready=({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}, 1),
        ended={"phase": "Succeeded"},
    ),
    "made up": Row(
        document("birds.example.com/v1", "Flock", "w", "default", spec={"birds": 4, "bird": ONE_CORE}),
        "fl",
        ready=({"flying": 3}, 3),
    ),
}
NODES = [node("a", "8"), node("b", "8")]


def key_of(manifest):
    return group_of(manifest["apiVersion"]), manifest["kind"]


@pytest.fixture(params=ROWS.values(), ids=list(ROWS))
def row(request, monkeypatch):
    if request.param is ROWS["made up"]:
        monkeypatch.setitem(KINDS, FlockKind().key, FlockKind())
    return request.param


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


def made_by(row):
    """The typed objects that a cluster holds once the controller has acted."""
    return prepare(list(map(typed, [*NODES, row.manifest] if row.pods else NODES))).objects


def dump_of(row):
    """Its pods run on node `a`, unless they have a node of their own."""
    nodes, dump = {each.name: each.node for each in plan(*NODES, row.manifest).pods}, []
    for each in made_by(row):
        fields = {"apiVersion": each.api_version, "kind": each.kind, **to_fields(each)}
        if type(each) is Pod:
            name = each.metadata.name
            fields = with_spec(with_metadata(fields, uid=name), nodeName=nodes[name] if row.drain == "stays" else "a")
            fields["status"] = {"phase": "Running"}
        dump.append(row.manifest if type(each) is not Pod and key_of(fields) == key_of(row.manifest) else fields)
    return dump


def test_every_registered_kind_has_a_row():
    # A TrainJob needs a second object, so it has tests of its own.
    assert {key_of(each.manifest) for each in (*ROWS.values(), Row(train_job(runtime()), ""))} - {
        FlockKind().key
    } == set(KINDS)


def test_the_made_up_kind_is_unknown_until_it_is_registered():
    result = plan(*NODES, ROWS["made up"].manifest)

    assert (result.pods, result.unplanned) == ([], ["Flock/w"])


def test_it_is_read_from_a_file_and_planned(row, tmp_path):
    (path := tmp_path / "app.json").write_text(json.dumps({"kind": "List", "items": [*NODES, row.manifest]}))

    result = moorage.plan(moorage.load(path))

    title = f"{row.manifest['kind']}/w"
    assert [(bool(each.node), each.workload or "Pod/w") for each in result.pods] == [(True, title)] * (
        row.pods + row.started
    )
    assert result.unplanned == []


def test_once_its_pods_run_it_lacks_nothing(row):
    result = plan(*dump_of(row))

    assert (result.pods, result.removed, result.rollouts) == ([], [], [])


def test_what_it_says_of_its_pods_is_true_of_those_that_it_makes(row):
    kind, objects = KINDS[key_of(row.manifest)], made_by(row)
    pods = [each for each in objects if type(each) is Pod]

    assert len(pods) == row.pods
    for source in (each for each in objects if type(each) is kind.model):
        selector, containers = kind.selector(source), [each.spec.containers for each in kind.templates(source)]
        for each in pods:
            assert each is source or selector.matches(each.metadata.labels)
            assert each.spec.containers in containers
            assert any(added.items() <= each.metadata.labels.items() for added in kind.added_labels("w"))
        if kind.count_field:
            assert len(set(map(kind.replica_of, pods))) == kind.count(source) == row.pods / kind.size(source)
            assert kind.count(kind.with_count(source, 1)) == 1


def test_it_is_explained_by_its_short_name(row):
    answer = moorage.explain(moorage.load(objects=[*NODES, row.manifest]), f"{row.short_name}/w")

    assert answer.pods or answer.gangs


def test_capacity_counts_further_replicas(row, command):  # noqa: F811
    code, output = command(f"{row.short_name}/w", [*NODES, row.manifest], "-o", "json")

    if row.more is None:
        assert (code, "is no workload or pod in the input" in output) == (2, True)
    else:
        assert (code, json.loads(output)["more"]) == (0, row.more)


def test_a_drain_moves_the_pods_that_a_controller_replaces(row):
    result = plan(*dump_of(row), drain=["a"])

    assert [each.node for each in result.pods] == ["b"] * (row.pods if row.drain == "moves" else 0)
    casualties = [each.cause for each in (*result.disruption.blocked, *result.disruption.harmed)]
    assert ("bare-pod" in casualties) == (row.drain == "is lost")


def test_a_new_template_is_rolled_out_if_its_controller_does_that(row):
    edited = deepcopy(row.manifest)
    for fields in maps_in(edited):
        for container in fields.get("containers", ()):
            container["image"] = "newer"

    result = plan(*dump_of(row), edited)

    assert [(each.updated == each.replicas, each.stalled) for each in result.rollouts] == [
        (True, False)
    ] * row.rolls_out


def test_a_fragment_leaves_its_pods_as_they_are(row):
    fragment = with_metadata(row.manifest, labels={"team": "x"}) | {"spec": {}}

    assert plan(*NODES, row.manifest, fragment).summary.placed == row.pods + row.started


def test_a_snapshot_plans_the_same(row):
    items = snapshot(moorage.load(objects=[*NODES, row.manifest])._manifests)["items"]

    assert plan(*items).pods == plan(*NODES, row.manifest).pods


def test_the_fleet_divides_it(row):
    hub = [row.manifest, policy_for(row.manifest, strategy="Divide", weights={"eu": 1, "us": 1})]
    planning = FleetPlanning(moorage.load(objects=hub), {name: moorage.load(objects=NODES) for name in ("eu", "us")})

    result, (contents, _) = planning.result(), planning.contents(with_secrets=False)

    copies = [body for each in contents.values() for body in each.values()]
    if not row.shares:
        assert (copies, "Moorage cannot divide it" in result.objects[0].message) == ([], True)
        return
    assert sorted(Copy(body).replicas for body in copies) == list(row.shares)
    assert [each.message for each in (*result.workloads, *result.objects)] == [None]
    assert sum(bool(each.node) for each in result.pods) == row.pods * (2 if row.drain == "stays" else 1)


def test_the_fleet_reads_how_far_a_copy_has_come(row):
    status, ready = row.ready if row.shares else ({}, 1)
    running = Copy(row.manifest | {"status": status})

    assert (running.ready, running.is_finished) == (ready, False)
    assert running.kind.runs_once == Copy(row.manifest | {"status": row.ended}).is_finished == bool(row.ended)


def test_the_printed_rights_cover_it(row):
    kind = KINDS.get(key_of(row.manifest))

    def verbs(*objects):
        rules = [rule for each in objects for rule in each.get("rules", ())]
        own = [rule for rule in rules if kind.key[0] in rule["apiGroups"] and kind.model.plural in rule["resources"]]
        return {verb for rule in own for verb in rule["verbs"]}

    assert verbs(reader_role()) == {"list"}
    granted = verbs(*member_objects())
    assert granted >= {"watch", "create", "patch", "delete"} if row.shares else not granted
