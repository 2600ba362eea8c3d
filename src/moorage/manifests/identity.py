"""Which kind an object is, when that is anything but obvious."""

import re
from functools import lru_cache
from pathlib import PurePath

from moorage.api.documents import Body, map_at
from moorage.api.kinds import group_of, is_built_in
from moorage.api.meta import Object, ObjectMeta
from moorage.api.suggestions import closest
from moorage.manifests.documents import Json, text_at, to_plain
from moorage.workloads.kinds import find_type, known_types
from moorage.workloads.unknown_kinds import looks_like_pod_maker

_SYNTAX = {"apiVersion": re.compile(r"(([a-z0-9.-]+/)?[a-z0-9-]+)?", re.I | re.A), "kind": re.compile(r"[A-Za-z0-9-]+")}
# The names that support bundles give to files and folders, where they are not the kind's plural.
_BUNDLE_NAMES = {"pvs": "persistentvolumes", "pvcs": "persistentvolumeclaims", "resourcequota": "resourcequotas"}
_HOOK = "helm.sh/hook"
_IDLE_HOOKS = {"test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"}
_RELEASE_HOOKS = {_HOOK: {"pre-upgrade", "post-upgrade"}, "argocd.argoproj.io/hook": {"presync", "sync", "postsync"}}
_FOREIGN_TO_GANGS = frozenset({("scheduling.k8s.io", "Workload"), ("kai.scheduler", "Topology")})


def _built_in_kinds() -> list[type[Object]]:
    return [each for each in known_types() if is_built_in(group_of(each.api_version))]


def identify(api_version: str, kind: str) -> tuple[type[Object] | None, str]:
    """The type to read an object as (None to skip it), and a warning or "".

    Raises ValueError for what can only be a mistake for a kind that matters, since skipping it would hide pods.
    """
    return _identify(api_version, kind, find_type(api_version, kind))


@lru_cache(maxsize=1024)
def _identify(api_version: str, kind: str, known: type[Object] | None) -> tuple[type[Object] | None, str]:
    for field, given in (("apiVersion", api_version), ("kind", kind)):
        if not _SYNTAX[field].fullmatch(given):
            raise ValueError(f"{field}: {given!a} is not a valid {field}")
    group = group_of(api_version)
    if known and api_version:
        if api_version in (known.api_version, *known.also_served) or not is_built_in(group):
            return known, ""
        return known, f"apiVersion: current clusters do not serve {api_version}; read as {known.api_version}"
    if not is_built_in(group):
        return None, ""
    by_name = {each.kind: each for each in _built_in_kinds()}
    meant = by_name.get(closest(kind, tuple(by_name), cutoff=0.85))
    if meant is None or (meant.kind.lower() != kind.lower() and group != group_of(meant.api_version)):
        return None, ""
    if meant.kind != kind:
        raise ValueError(f"kind: there is no {kind}; did you mean {meant.kind} ({meant.api_version})?")
    given = f"{kind} is not in {api_version}" if api_version else "missing"
    raise ValueError(f"apiVersion: {given}; write {meant.api_version}")


def kind_from_path(path: str) -> tuple[str, str]:
    """The apiVersion and kind that a support bundle's `nodes.json` or `pods/default.json` leaves unsaid."""
    by_plural = {each.plural: each for each in _built_in_kinds()}
    for part in (PurePath(path).parent.name, PurePath(path).stem):
        name = part.replace("-", "")
        if known := by_plural.get(_BUNDLE_NAMES.get(name, name)):
            return known.api_version, known.kind
    return "", ""


def idle_hook(json: Json, metadata: ObjectMeta | None) -> str:
    """For a manifest that Helm renders but neither installs nor upgrades, the hooks that it is for. Otherwise empty."""
    hooks = metadata.annotations.get(_HOOK) if metadata else text_at(json, "metadata", "annotations", _HOOK)
    if not hooks or text_at(json, "metadata", "uid"):
        return ""
    return hooks if _hook_names(hooks) <= _IDLE_HOOKS else ""


def is_run_on_every_release(manifest: Body) -> bool:
    """Whether it is a hook that Helm or Argo CD makes anew each time."""
    annotations = map_at(manifest, "metadata", "annotations")
    return any(_hook_names(annotations.get(key) or "") & names for key, names in _RELEASE_HOOKS.items())


def _hook_names(annotation: str) -> set[str]:
    return {each.strip().lower() for each in annotation.split(",")}


def is_foreign_to_gangs(api_version: str, kind: str) -> bool:
    """Whether an object of an unknown kind declares a gang or a topology, in another project's format."""
    return kind.endswith("PodGroup") or (group_of(api_version), kind) in _FOREIGN_TO_GANGS


def makes_pods(api_version: str, kind: str, json: bytes) -> bool:
    """Whether an object of an unknown kind looks as if it does."""
    spec = to_plain(json).get("spec") if b'"spec"' in json else None
    return looks_like_pod_maker(group_of(api_version), kind, spec)
