"""The tree of queues, linked anew from the specs after any of them has changed."""

from collections.abc import Iterator, Mapping

from moorage.api.queues.model import Flavor, QueueKey, QueueSpec
from moorage.state.accounts import TreeMember
from moorage.state.pods import Work

Queue = TreeMember[Work]
DEEPEST = 64


def link(
    specs: Mapping[QueueKey, QueueSpec], flavors: Mapping[str, Flavor], before: Mapping[QueueKey, Queue]
) -> dict[QueueKey, Queue]:
    """Parents come before their children, and nothing is charged. Members that were there `before` are used again."""
    implied = {spec.parent for spec in specs.values() if spec.parent and not spec.needs_parent} - specs.keys()
    members: dict[QueueKey, Queue] = {}
    for key in sorted({*specs, *implied}):
        spec = specs.get(key) or QueueSpec(key)
        member = members[key] = before.get(key) or TreeMember(spec)
        member.spec, member.is_implied, member.children = spec, key in implied, []
        member.problem = _about(member, spec.problem or next(_missing_flavors(spec, flavors), ""))
    for member in members.values():
        parent = member.spec.parent
        member.parent = members.get(parent) if parent else None
        if parent and not member.parent:
            member.problem = _about(member, f"{member.spec.parent_field}: there is no {parent}")
    _cut_cycles(members)
    for member in members.values():
        if member.parent:
            member.parent.children.append(member)
    ordered = [member for member in members.values() if member.parent is None]
    for member in ordered:
        if member.parent and len(member.parent.path) == DEEPEST:
            member.problem = _about(member, f"{member.spec.parent_field}: the tree is more than {DEEPEST} deep")
            member.parent.children = [each for each in member.parent.children if each is not member]
            member.parent = None
        member.path = (member, *member.parent.path) if member.parent else (member,)
        member.problem = member.problem or (member.parent.problem if member.parent else "")
        ordered += member.children
    for member in reversed(ordered):
        member.open_accounts()
        if member.problem and member.parent and not member.parent.problem:
            # What it would lend is as doubtful as the rest of it.
            member.kept.update(member.total)
    return {member.key: member for member in ordered}


def _about(member: Queue, fault: str) -> str:
    return fault and f"{member.key}: {fault}"


def _missing_flavors(spec: QueueSpec, flavors: Mapping[str, Flavor]) -> Iterator[str]:
    for number, group in enumerate(spec.groups):
        for place, name in enumerate(group.flavors):
            field = f"spec.resourceGroups[{number}].flavors[{place}].name"
            if name not in flavors:
                yield f"{field}: there is no ResourceFlavor {name}"
            elif problem := flavors[name].problem:
                yield f"{field}: Moorage cannot read ResourceFlavor {name}: {problem}"


def _cut_cycles(members: Mapping[QueueKey, Queue]) -> None:
    """Each member of a cycle becomes a root."""
    seen: set[Queue] = set()
    for start in members.values():
        trail: list[Queue] = []
        member: Queue | None = start
        while member and member not in seen:
            seen.add(member)
            trail.append(member)
            member = member.parent
        if member and member in trail:
            cycle = trail[trail.index(member) :]
            names = " > ".join(each.name for each in (*cycle[:8], member))
            for each in cycle:
                each.parent, each.problem = None, _about(each, f"{each.spec.parent_field}: a cycle: {names}")
