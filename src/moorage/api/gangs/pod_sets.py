"""Kueue's pod sets, laid over a gang of any kind. Each member says for itself what its set asks for."""

from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.api.gangs import kueue
from moorage.api.gangs.model import Confinement, GangSpec, Membership, positive
from moorage.api.meta import Model
from moorage.api.node import HOSTNAME
from moorage.api.pod import Pod, Positive
from moorage.api.selectors import as_integer

_MARKS = kueue.TOPOLOGY_ANNOTATIONS | {kueue.WORKLOAD, kueue.GROUP_SIZE}
_READ = (*sorted(kueue.TOPOLOGY_ANNOTATIONS), kueue.SLICE_SIZE, kueue.JOINT_POD_SETS, kueue.RANK_OFFSET)
_MOST_LAYERS = 3


class Slicing(Model, frozen=True):
    """Each run of `size` pods lies in one domain of the label `topology`."""

    topology: Annotated[str, msgspec.Meta(min_length=1)]
    size: Positive


class Request(NamedTuple):
    """The topology that a pod set asks for."""

    confinement: Confinement | None = None
    joint_name: str = ""
    """Sets of the same joint name are confined together."""
    layers: tuple[Slicing, ...] = ()
    """Widest first."""
    first_rank: int = 0
    problem: str = ""


class Presence(Enum):
    PRESENT = auto()
    RELEASED = auto()
    """Kueue has admitted it and lifted its gates."""
    ABSENT = auto()
    """Kueue holds it back, or it is terminating."""


class Role(NamedTuple):
    """A member, as Kueue sees it."""

    pod_set: str = ""
    request: Request = Request()
    is_pinned: bool = False
    """Its node selector has settled all that its set asks for."""
    presence: Presence = Presence.ABSENT
    task: str = ""

    def set_in(self, spec: GangSpec) -> tuple[str, Request]:
        return "" if spec.is_one_pod_set else self.pod_set, self.request

    def confined_with(self, spec: GangSpec) -> tuple[str, str, Confinement] | None:
        """Equal for the members that must share a domain. A topology of the gang's own comes first."""
        name, request = self.set_in(spec)
        if request.confinement is None or spec.confinement:
            return None
        return request.joint_name, "" if request.joint_name else name, request.confinement


UNMARKED = Role()


def role_of(pod: Pod, member: Membership) -> Role:
    meta, selector = pod.metadata, pod.spec.node_selector
    if _MARKS.isdisjoint(meta.annotations) and kueue.POD_SET not in meta.labels:
        return UNMARKED
    request = request_in(meta.annotations)
    # A pod that a plan makes again has the marks of the one before, but Kueue has yet to see it.
    is_admitted = kueue.is_admitted(pod) and bool(meta.uid or HOSTNAME in selector)
    # Kueue names the host if that is the last level of its Topology, and otherwise every level.
    levels = [layer.topology for layer in request.layers] + ([request.confinement.level] if request.confinement else [])
    has_domain = bool(levels) and all(each in selector for each in levels) and (is_admitted or bool(request.layers))
    if meta.deletion_timestamp or kueue.is_gated(pod):
        presence = Presence.ABSENT
    else:
        presence = Presence.RELEASED if is_admitted else Presence.PRESENT
    return Role(_set_name(pod, member, levels), request, HOSTNAME in selector or has_domain, presence, member.role)


def _set_name(pod: Pod, member: Membership, levels: list[str]) -> str:
    meta, spec = pod.metadata, pod.spec
    if member.role:
        return member.role
    if member.has_leader:
        return "workers" if member.rank else "leader"
    if member.gang.kind is not Pod and meta.controller:
        return meta.controller.name
    if name := meta.labels.get(kueue.POD_SET) or meta.annotations.get(kueue.ROLE_HASH):
        return name
    # Kueue sorts plain pods into sets by what they need, before it pins them.
    needs = [(sorted(each.resources.requests.items()), each.ports) for each in spec.init_containers + spec.containers]
    selector = sorted(item for item in spec.node_selector.items() if item[0] != HOSTNAME and item[0] not in levels)
    shape = ascii((needs, selector, spec.affinity))
    return blake2b(shape.encode(), digest_size=4).hexdigest()


def request_in(annotations: Mapping[str, str]) -> Request:
    return _request(*map(annotations.get, _READ))


@lru_cache(256)
def _request(*values: str | None) -> Request:
    annotations = {key: value for key, value in zip(_READ, values, strict=True) if value is not None}
    try:
        if len(modes := [key for key in kueue.MODES if annotations.get(key)]) > 1:
            raise ValueError(f"annotations {modes[0]} and {modes[1]} exclude each other")
        required = annotations.get(kueue.REQUIRED)
        level, layers = required or annotations.get(kueue.PREFERRED), _layers(annotations)
        joint_name = annotations.get(kueue.JOINT_POD_SETS, "") if level else ""
        if joint_name and layers:
            raise ValueError(f"annotation {kueue.JOINT_POD_SETS}: a pod set with slices cannot join another")
    except ValueError as error:
        return Request(problem=str(error))
    first_rank = as_integer(annotations.get(kueue.RANK_OFFSET, "")) or 0
    return Request(Confinement(bool(required), level=level) if level else None, joint_name, layers, first_rank)


def _layers(annotations: Mapping[str, str]) -> tuple[Slicing, ...]:
    level, text = annotations.get(kueue.SLICE_LEVEL), annotations.get(kueue.SLICE_LAYERS)
    if text is None:
        return (Slicing(level, positive(annotations, kueue.SLICE_SIZE)),) if level else ()
    if level:
        raise ValueError(f"annotations {kueue.SLICE_LEVEL} and {kueue.SLICE_LAYERS} exclude each other")
    try:
        layers = msgspec.json.decode(text, type=tuple[Slicing, ...])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"annotation {kueue.SLICE_LAYERS}: {error}") from None
    if not 0 < len(layers) <= _MOST_LAYERS:
        raise ValueError(f"annotation {kueue.SLICE_LAYERS}: expected 1 to {_MOST_LAYERS} layers, got {len(layers)}")
    if any(outer.size % inner.size for outer, inner in pairwise(layers)):
        raise ValueError(f"annotation {kueue.SLICE_LAYERS}: each size must divide the one before")
    return layers


def overlay(spec: GangSpec | None, roles: Mapping[Role, int], succeeded: int = 0) -> GangSpec | None:
    """The gang as described, given how many members it has of each role. None while nothing describes it."""
    if spec and spec.remaining is not None:
        spec = replace(spec, minimum=min(spec.minimum, max(1, spec.remaining + succeeded)))
    if all(role is UNMARKED for role in roles):
        # Without a topology, the first pods decide nothing for those that follow.
        return replace(spec, eventual=0) if spec and spec.eventual else spec
    if is_admitted := any(role.presence is Presence.RELEASED for role in roles):
        # Kueue has found room for the whole workload, and releases each pod when it sees fit.
        spec = spec or GangSpec(1)
        spec = replace(spec, eventual=max(spec.eventual, spec.minimum), followers=None)
    if spec is None:
        return None
    if spec.eventual:
        spec = _of_those_present(spec, roles, succeeded)
    if spec.eventual and is_admitted:
        spec = replace(spec, subgroups=())  # Or they would wait for their missing pods.
    return _with_topology(spec, roles)


def _of_those_present(spec: GangSpec, roles: Mapping[Role, int], succeeded: int) -> GangSpec:
    tasks: Counter[str] = Counter()
    for role, count in roles.items():
        tasks[role.task] += count if role.presence is not Presence.ABSENT else 0
    role_minimums = {task: min(minimum, tasks[task]) for task, minimum in spec.role_minimums.items()}
    if (present := tasks.total() + succeeded) >= spec.eventual:
        return replace(spec, role_minimums=role_minimums, eventual=0)
    return replace(spec, minimum=max(1, min(spec.minimum, present)), role_minimums=role_minimums)


def _with_topology(spec: GangSpec, roles: Mapping[Role, int]) -> GangSpec:
    unjudged = [role.request for role in roles if role.presence is not Presence.RELEASED or not role.is_pinned]
    joint = {(each.joint_name, each.confinement) for each in unjudged if each.joint_name}
    problems = [spec.problem, *(each.problem for each in unjudged)]
    if len(joint) > len(dict(joint)):
        problems.append(f"annotation {kueue.JOINT_POD_SETS}: the pod sets that it joins must ask for the same topology")
    spec = replace(spec, problem=next(filter(None, problems), ""))
    together, *others = {role.confined_with(spec) for role in roles}
    if together and not others and not any(role.is_pinned for role in roles):
        spec = replace(spec, confinement=together[-1])
    is_divided = any(not role.is_pinned and (role.request.layers or role.confined_with(spec)) for role in roles)
    return replace(spec, is_divided=is_divided)
