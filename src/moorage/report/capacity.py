"""How many more fit, and what to do about the first thing that runs out."""

from collections.abc import Iterator

from moorage.planning.capacity import Headroom
from moorage.report.text import Line, counted, paragraphs

_ADVICE = {
    "Too many pods": ("the limit on pods", "raise the kubelet's maxPods, or add nodes"),
    "free ports": ("a free host port", "drop the hostPort, or add nodes"),
    "anti-affinity": ("room under anti-affinity", "make the rule preferred, or add nodes in new domains"),
    "topology spread": (
        "room under the spread constraint",
        "add nodes to the domain with the fewest of its pods, or raise maxSkew",
    ),
    "max volume count": ("the limit on attached volumes", "add nodes"),
    "persistent volumes": ("the supply of persistent volumes", "add volumes, or use a class that provisions them"),
    "allocate all claims": ("the supply of devices", "claim fewer or smaller ones, or add nodes"),
    "free storage": ("storage capacity", "ask for smaller volumes, or add storage"),
}
_SHORT_OF = "Insufficient "


def capacity_report(result: Headroom, required: int | None) -> Iterator[Line]:
    return paragraphs([_verdict(result, required), _shortages(result), (Line(note, "dim") for note in result.notes)])


def _verdict(result: Headroom, required: int | None) -> Iterator[Line]:
    amount = counted(result.more, "more pod" if result.size == 1 else "more group")
    amount += f" of {result.size:,} pods" if result.size > 1 else ""
    yield Line(
        f"{result.kind} {result.namespace}/{result.name}: room for {'at least ' * result.at_least}{amount}", "bold"
    )
    yield Line(result.message if result.at_least else f"Why no more: {result.message}")
    if required is not None and result.more < required:
        yield Line(f"That is {required - result.more:,} short of the {required:,} required.", "red")


def _shortages(result: Headroom) -> Iterator[Line]:
    if result.shortages:
        yield Line("What runs out, on the nodes that suit it:", "bold")
    for each in result.shortages:
        advice = next((advice for words, advice in _ADVICE.items() if words in each.reason), None)
        if each.reason.startswith(_SHORT_OF):
            advice = each.reason.removeprefix(_SHORT_OF), "request less of it, or add nodes"
        nodes = counted(each.nodes, "node")
        yield Line(f"  {advice[0]}, on {nodes}: {advice[1]}" if advice else f"  on {nodes}: {each.reason}")
