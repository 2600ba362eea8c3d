"""Workloads as they are named on the command line: `KIND/NAME` or `KIND/NAMESPACE/NAME`, with kubectl's short names."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import TypeVar

from moorage.api.errors import InputError
from moorage.api.gangs.coscheduling import CoschedulingGroup
from moorage.api.gangs.volcano import PodGroup
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.suggestions import closest
from moorage.workloads.kinds import find_type, kind_of, pod_makers

T = TypeVar("T")
Workload = TypeVar("Workload", bound=Object)

_NAMES_COMPARED = 5000
"""difflib is slow, and an error should come quickly."""
_POD_GROUPS: tuple[type[Object], ...] = (PodGroup, CoschedulingGroup)


def kind_and_name(target: str, present: Iterable[type[Object]] = ()) -> tuple[tuple[type[Object], ...], str]:
    """The kinds that the first word could mean, and the rest. With no such word, no kinds and all of it."""
    word, _, name = target.partition("/")
    known = dict.fromkeys((*pod_makers(), *_POD_GROUPS, *present))
    kinds = tuple(kind for kind in known if name and means_kind(word, kind.api_version, kind.kind))
    return kinds, name if kinds else target


def find_workload(candidates: Sequence[Workload], target: str | None, namespace: str, noun: str) -> Workload:
    """The one that `target` names, or without a target the likeliest, if no other is as likely. Raises InputError."""
    candidates = sorted(candidates, key=_unlikelihood)
    if target is None:
        found = [each for each in candidates if _unlikelihood(each) == _unlikelihood(candidates[0])]
    else:
        kinds, name = kind_and_name(target, map(type, candidates))
        of_kind = [each for each in candidates if isinstance(each, kinds or Object)]
        named = [(each.metadata.namespace, each.metadata.name, each) for each in of_kind]
        found = narrowed(named, name, namespace, "workload")
    if len(found) == 1:
        return found[0]
    choices = ", ".join(f"{_short_name(each)}/{each.key}" for each in (found or candidates)[:5])
    if found:
        raise InputError(f"several workloads could be meant; name one, such as {choices}")
    missing = f"{target} is no {noun} in the input" if target else f"there is no {noun} in the input"
    raise InputError(f"{missing}; it has {choices}" if choices else missing)


def _short_name(source: Object) -> str:
    return "pg" if isinstance(source, _POD_GROUPS) else next(iter(kind_of(source).short_names), source.kind.lower())


def _unlikelihood(source: Object) -> tuple[bool, bool, bool]:
    """What is in the cluster already, or what a controller made, is seldom what is meant."""
    return not source.is_new, bool(source.metadata.controller), type(source) is Pod


def narrowed(candidates: Sequence[tuple[str, str, T]], name: str, namespace: str, noun: str) -> list[T]:
    """Of (namespace, name, item), the items called `name`: in `namespace`, or else in the only one that has any."""
    stated, _, name = name.rpartition("/")
    by_namespace: dict[str, list[T]] = {}
    for own_namespace, own_name, item in candidates:
        if own_name == name and stated in ("", own_namespace):
            by_namespace.setdefault(own_namespace, []).append(item)
    if namespace not in by_namespace and len(by_namespace) > 1:
        raise InputError(f"several namespaces have a {noun} named {name}: {', '.join(list(by_namespace)[:5])}")
    return by_namespace.get(namespace) or next(iter(by_namespace.values()), [])


def pending_pods_hint(keys: Collection[str], name: str) -> str:
    """A sentence to append to a message, with the pending pods that `name` is part of or a slip for, or else any."""
    name = name.rpartition("/")[2]
    similar = [key for key in keys if name in key]
    if not similar:
        meant = closest(name, tuple(key.partition("/")[2] for key in islice(keys, _NAMES_COMPARED)))
        similar = [key for key in keys if not meant or key.partition("/")[2] == meant]
    return f". Pending pods include {', '.join(similar[:5])}" if similar else ""


def means_kind(word: str, api_version: str, kind: str) -> bool:
    """Whether kubectl would take the word for that kind, which Moorage need not know."""
    known, singular = find_type(api_version, kind), kind.lower()
    names = [singular, known.plural if known else f"{singular}s"]
    group, version = group_of(api_version), api_version.rpartition("/")[2]
    names += ("pg",) if known in _POD_GROUPS else kind_of(known).short_names if known else ()
    return word.lower() in (name + suffix for name in names for suffix in ("", f".{group}", f".{version}.{group}"))
