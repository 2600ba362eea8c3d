"""What must not simply be copied to every member: it would do its work several times."""

from collections.abc import Iterator
from contextlib import contextmanager

from moorage.api.documents import Body, Document, Ref, maps_in
from moorage.api.errors import InputError
from moorage.fleet.formats.model import Policy

JOB, CRON_JOB = ("batch", "Job"), ("batch", "CronJob")
_RUN_ONCE = {JOB, ("batch.volcano.sh", "Job"), ("", "Pod")}
# Many operators take no pod template, only an image or a count.
_FIELDS_OF_POD_MAKERS = frozenset(
    {"containers", "container", "podTemplate", "jobTemplate", "image", "imageName", "runtimeRef", "predictor"}
    | {"replicas", "instances", "parallelism", "numNodes", "numberOfInstances", "nodeSets", "members", "runStrategy"}
    | {"storage", "persistence", "volumeClaimTemplate", "volumeClaimTemplates", "dataVolumeTemplates"}
)
_KINDS_OF_POD_MAKERS = ("Job", "Workflow", "Run", "Cluster", "Deployment")
# These describe or constrain other objects' pods.
_KINDS_OF_RULES = ("Policy", "Template", "Runtime", "Definition", "Constraint", "Autoscaler")


def runs_once(kind: tuple[str, str]) -> bool:
    return kind in _RUN_ONCE


def has_one_home(ref: Ref, policy: Policy) -> bool:
    return ref[:2] == CRON_JOB and policy.strategy != "Replicate"


def may_make_pods(document: Document) -> bool:
    """For a kind that Moorage cannot expand."""
    ref = document.ref
    is_built_in = "." not in ref.group or ref.group.endswith(".authorization.k8s.io")
    if is_built_in or ref.kind.endswith(_KINDS_OF_RULES):
        return False
    has_pods = any(not _FIELDS_OF_POD_MAKERS.isdisjoint(each) for each in maps_in(document.body.get("spec")))
    return has_pods or ref.kind.endswith(_KINDS_OF_POD_MAKERS)


def refusal(document: Document, policy: Policy) -> str:
    """Why an object of a kind that Moorage cannot expand is not placed; empty if it is."""
    if policy.strategy == "Replicate" or not may_make_pods(document):
        return ""
    return (
        f"{document.body['apiVersion']} {document.ref.kind} may make pods, and Moorage cannot divide it: "
        f"give {policy.ref} the strategy Replicate, and allow only the clusters that should each run all of it"
    )


@contextmanager
def job_of(cron_job: Document) -> Iterator[Document]:
    """One of its runs. An InputError about that names the CronJob and its field."""
    template = cron_job.read("spec", dict).get("jobTemplate")
    spec: Body = (template.get("spec") if isinstance(template, dict) else None) or {}
    job = cron_job._replace(body=cron_job.body | {"kind": "Job", "spec": spec, "status": {}})
    try:
        yield job
    except InputError as error:
        raise InputError(str(error).replace(f"{job.origin}: ", f"{cron_job.origin}: spec.jobTemplate.", 1)) from None
