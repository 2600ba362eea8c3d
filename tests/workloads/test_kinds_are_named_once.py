"""The source asks `WorkloadKind`, and names a kind of workload only where this file allows it."""

import ast
from fnmatch import fnmatch
from pathlib import Path

import pytest
from msgspec.structs import fields

import moorage
from moorage.api.gangs.volcano import PodGroupSpec
from moorage.api.pod import Pod, PodSpec
from moorage.workloads.kinds import KINDS

SOURCE = Path(moorage.__file__).parent
EVERY = "*"
ALLOWED = {
    "workloads/kinds/__init__.py": EVERY,
    # A kind that is built on another.
    "workloads/kinds/cron_job.py": {"Job"},
    "workloads/kinds/job_set.py": {"Job"},
    "workloads/kinds/train_job.py": {"JobSet", "Job"},
    "workloads/kinds/runs.py": {"Job"},
    "workloads/kinds/rollout.py": {"Deployment", "ReplicaSet"},
    "workloads/kinds/rollout_stages.py": {"Rollout"},
    "workloads/kinds/deployment.py": {"ReplicaSet"},
    "workloads/kinds/leader_worker_set.py": {"StatefulSet"},
    "workloads/kinds/mpi_job.py": {"Job"},
    "workloads/kinds/training_job.py": {"MPIJob"},
    "workloads/kinds/ray/*": {"RayCluster", "RayJob", "RayService", "Job"},
    "workloads/kinds/spark/*": {"SparkApplication"},
    # Other projects' formats: typed models, their fields, and translators.
    "api/*": EVERY,
    "manifests/spelling.py": EVERY,
    "manifests/traces/finished_jobs.py": {"Job"},
    "planning/snapshot.py": {"SparkApplication"},
    "fleet/formats/kubefed.py": EVERY,
    # These guess from the usual field names, since they serve unregistered kinds too.
    "fleet/decide/claims.py": {"StatefulSet"},
    "workloads/unknown_kinds.py": EVERY,
    # What exists only for LeaderWorkerSet: its PodGroups, the patch of its CRD, and the sandbox's controller.
    "live/pod_group*.py": {"LeaderWorkerSet"},
    "live/gang_*.py": {"LeaderWorkerSet"},
    "*/lws_*.py": {"LeaderWorkerSet", "StatefulSet"},
    "sandbox/simulation.py": {"LeaderWorkerSet"},
    # A pod's queue may be named on its Job alone, so it waits for that watch.
    "live/late_queues.py": {"Job"},
    "live/watches.py": {"Job"},
    # Moorage's own Deployment.
    "install/parts.py": {"Deployment"},
}
# Fields that are no one kind's, and words that mean something else too.
COMMON = {"replicas", "selector", "template", "strategy", "completions", "paused", "min_available", "minAvailable"}
COMMON |= {"suspend", "policies", "rollout", "rollouts", "Rollout", "min_replica_count", "max_replica_count"}
COMMON |= {"type", "mode", "image", "driver", "restart_policy", "restartPolicy", "managed_by", "managedBy"}
COMMON |= {"labels", "annotations", "failurePolicy", "successPolicy", "jobs"}
COMMON |= {name for spec in (PodSpec, PodGroupSpec) for each in fields(spec) for name in (each.name, each.encode_name)}


def words_for(kind):
    model = kind.model
    specs = [each.type for each in fields(model) if each.name == "spec"]
    words = {model.__name__, model.kind, type(kind).__name__, model.plural, f"{model.plural}.{kind.key[0]}"}
    words |= {name for spec in specs for each in fields(spec) for name in (each.name, each.encode_name)}
    return {*words, *(each.__name__ for each in specs), kind.runs.field if kind.runs else model.kind} - COMMON


def kinds_named_in(text):
    """Each word that names a kind, with its line and the kinds that it may mean. Prose does not count."""
    # Every part of Moorage handles pods.
    words = {kind: words_for(kind) for kind in KINDS.values() if kind.model is not Pod}
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Name(id=word) | ast.alias(name=word) if word[0].isupper():
                pass
            case ast.Attribute(attr=word) | ast.Constant(value=str(word)):
                pass
            case _:
                continue
        if meant := [kind for kind, own in words.items() if word in own]:
            yield word, node.lineno, meant


def is_allowed(path, kind):
    if path == type(kind).__module__.removeprefix("moorage.").replace(".", "/") + ".py":
        return True
    return any(
        fnmatch(path, place) and (names == EVERY or kind.model.kind in names) for place, names in ALLOWED.items()
    )


def test_no_kind_is_named_elsewhere():
    strays = [
        f"{path}:{line}: {word}"
        for file in sorted(SOURCE.rglob("*.py"))
        if (path := file.relative_to(SOURCE).as_posix())
        for word, line, meant in kinds_named_in(file.read_text())
        if not any(is_allowed(path, kind) for kind in meant)
    ]

    assert strays == []


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(each, Deployment)",
        "isinstance(each, volcano.VolcanoJob)",
        "from moorage.workloads.kinds.job import JobKind as Kind",
        "ref.kind == 'DaemonSet'",
        "rule('cronjobs.batch')",
        "workload.spec.leader_worker_template",
        "spec['parallelism']",
    ],
)
def test_each_way_of_naming_one_is_seen(code):
    assert list(kinds_named_in(code))
