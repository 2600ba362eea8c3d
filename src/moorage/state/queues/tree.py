"""The tree of queues, linked anew from the specs after any of them has changed."""

from collections.abc import Mapping

from moorage.api.queues.faults import faults_in
from moorage.api.queues.model import Flavor, QueueKey, QueueSpec
from moorage.state.accounts import TreeMember
from moorage.state.pods import Work

Queue = TreeMember[Work]


def link(
    specs: Mapping[QueueKey, QueueSpec], flavors: Mapping[str, Flavor], before: Mapping[QueueKey, Queue]
) -> dict[QueueKey, Queue]:
    """Parents come before their children, and nothing is charged. Members that were there `before` are used again."""
    faults = faults_in(specs, flavors)
    implied = {spec.parent for spec in specs.values() if spec.parent and not spec.needs_parent} - specs.keys()
    members: dict[QueueKey, Queue] = {}
    for key in sorted({*specs, *implied}):
        spec = specs.get(key) or QueueSpec(key)
        member = members[key] = before.get(key) or TreeMember(spec)
        member.spec, member.is_implied, member.children = spec, key in implied, []
    for key, member in members.items():
        parent, fault = member.spec.parent, faults.get(key)
        member.problem = f"{key}: {fault.message}" if fault else ""
        member.parent = members[parent] if parent and not (fault and fault.is_in_parent) else None
        if member.parent:
            member.parent.children.append(member)
    ordered = [member for member in members.values() if member.parent is None]
    for member in ordered:
        member.path = (member, *member.parent.path) if member.parent else (member,)
        member.problem = member.problem or (member.parent.problem if member.parent else "")
        ordered += member.children
    for member in reversed(ordered):
        member.open_accounts()
        if member.problem and member.parent and not member.parent.problem:
            member.kept.update(member.total)  # What it would lend is as doubtful as the rest of it.
    return {member.key: member for member in ordered}
