"""What must not simply be copied to every member: it would do its work several times."""

from collections.abc import Iterator
from contextlib import contextmanager

from moorage.api.documents import Body, Document, Ref
from moorage.api.errors import InputError
from moorage.fleet.formats.model import Policy
from moorage.workloads.kinds import kind_for
from moorage.workloads.unknown_kinds import looks_like_pod_maker


def has_one_home(ref: Ref, policy: Policy) -> bool:
    return kind_for(ref[:2]).runs is not None and policy.strategy != "Replicate"


def may_make_pods(document: Document) -> bool:
    """For a kind that Moorage cannot expand."""
    ref = document.ref
    return "." in ref.group and looks_like_pod_maker(ref.group, ref.kind, document.body.get("spec"))


def refusal(document: Document, policy: Policy) -> str:
    """Why an object of a kind that Moorage cannot expand is not placed; empty if it is."""
    if policy.strategy == "Replicate" or not may_make_pods(document):
        return ""
    return (
        f"{document.body['apiVersion']} {document.ref.kind} may make pods, and Moorage cannot divide it: "
        f"give {policy.ref} the strategy Replicate, and allow only the clusters that should each run all of it"
    )


@contextmanager
def run_of(scheduled: Document) -> Iterator[Document]:
    """One of its runs. An InputError about that names the scheduled object and its field."""
    runs = kind_for(scheduled.ref[:2]).runs
    assert runs is not None
    template, model = scheduled.read("spec", dict).get(runs.field), runs.kind.model
    spec: Body = (template.get("spec") if isinstance(template, dict) else None) or {}
    fields = {"apiVersion": model.api_version, "kind": model.kind, "spec": spec, "status": {}}
    run = scheduled._replace(body=scheduled.body | fields)
    try:
        yield run
    except InputError as error:
        raise InputError(str(error).replace(f"{run.origin}: ", f"{scheduled.origin}: spec.{runs.field}.", 1)) from None
