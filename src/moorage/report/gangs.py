"""Gangs for people: their table in a plan, an explanation, and a recommendation."""

from collections.abc import Iterator

from moorage.planning.results import ExplainedGang, PlannedGang, PodShape, Recommendation, TierFit
from moorage.report.text import MAX_NAMES, Line, counted, grouped, indented, left_out, paragraphs, some, table

MAX_GANGS = 20
MAX_NODES = 8


def gang_table(gangs: list[PlannedGang], wide: bool) -> Iterator[Line]:
    """The reasons are left to the list of pending pods, which gives each once."""
    if not gangs:
        return
    limit = None if wide else MAX_GANGS
    # When the table is cut, the gangs that wait are the ones to keep.
    kept = sorted(gangs, key=lambda gang: gang.message is None)[:limit]
    header = ("NAMESPACE", "GANG", "STATUS", "PODS", "TIER", "DOMAIN", "LEVEL")
    yield from table(header, map(_gang_row, kept), numeric=(3, 4))
    yield from left_out(gangs, limit, "gang")


def _gang_row(gang: PlannedGang) -> tuple[tuple[str, ...], str]:
    status, style = (
        ("waiting", "red") if not gang.placed else ("minimum", "yellow") if gang.message else ("placed", "none")
    )
    pods = f"{gang.pods_placed:,}/{gang.pods_placed + gang.pods_pending:,}"
    where = ("-", "-", "-") if gang.tier is None else (str(gang.tier), gang.domain or "(cluster)", gang.level or "")
    return (gang.namespace, gang.name, status, pods, *where), style


def gang_explanation(gang: ExplainedGang, wide: bool) -> Iterator[Line]:
    return paragraphs([_verdict(gang), indented(_landing(gang, wide)), indented(_room(gang))])


def _verdict(gang: ExplainedGang) -> Iterator[Line]:
    name = f"Gang {gang.namespace}/{gang.name}"
    where = f"at tier {gang.tier}, in {f'{gang.level} {gang.domain}' if gang.domain else 'the whole cluster'}"
    if not gang.placed:
        yield Line(f"{name} cannot be placed as things stand.", "bold red")
    elif gang.tier is None:
        yield Line(f"{name} has no pod on a known node.", "bold")
    else:
        yield Line(f"{name} {'would land' if gang.nodes else 'is placed'} {where}.", "bold green")
    if gang.message:
        yield Line(f"  {gang.message}")
    for note in gang.notes:
        yield Line(f"  Note: {note}", "yellow")


def _landing(gang: ExplainedGang, wide: bool) -> Iterator[Line]:
    if not gang.nodes:
        return
    by_node = grouped(gang.nodes, gang.nodes.__getitem__)
    limit, names = (None, None) if wide else (MAX_NODES, MAX_NAMES)
    yield from table(("NODE", "PODS"), [((node, some(pods, names)), "none") for node, pods in by_node.items()][:limit])
    yield from left_out(by_node, limit, "node")


def _room(gang: ExplainedGang) -> Iterator[Line]:
    if not gang.tiers:
        return
    yield Line(f"To place: {'; '.join(map(_shape, gang.shapes))}")
    rows = []
    for tier in gang.tiers:
        start = (str(tier.tier), tier.level, "yes" if tier.allowed else "no")
        style = "none" if tier.allowed else "dim"
        for domain in tier.best:
            room = "; ".join(counted(pods, "pod") for pods in domain.room)
            rows.append(((*start, domain.name or "(cluster)", f"{domain.nodes:,}", room), style))
            start = ("", "", "")
        if not tier.best:
            rows.append(((*start, "(none)", "-", "-"), "dim"))
    yield from table(("TIER", "LEVEL", "ALLOWED", "BEST DOMAINS", "NODES", "ROOM FOR"), rows, numeric=(0, 4))


def _shape(shape: PodShape) -> str:
    needs = " and ".join(f"{amount} {name}" for name, amount in shape.needs.items())
    return f"{counted(shape.pods, 'pod')} of {needs or 'no requests'}"


def recommendation_report(advice: Recommendation) -> Iterator[Line]:
    asked = f"{counted(advice.groups, 'group')} of {counted(advice.size, 'pod')}"
    rows = (
        (
            (str(each.tier), each.level, f"{each.groups:,}{'' if each.message else '+'}", _shortage(each.message)),
            "green" if advice.setting and each is _chosen(advice) else "none",
        )
        for each in advice.tiers
    )
    return paragraphs(
        [
            [Line(f"{advice.kind} {advice.namespace}/{advice.name} asks for {asked}.", "bold")],
            table(("TIER", "LEVEL", "GROUPS", "THE NEXT GROUP"), rows, numeric=(0, 2)),
            _conclusion(advice),
            [Line(f"Note: {note}", "yellow") for note in advice.notes],
        ]
    )


def _chosen(advice: Recommendation) -> TierFit:
    return next(each for each in advice.tiers if each.groups >= max(advice.groups, 1))


def _shortage(message: str | None) -> str:
    return (message or "was not counted").removeprefix("the next group ")


def _conclusion(advice: Recommendation) -> Iterator[Line]:
    if advice.setting is None:
        most = max(each.groups for each in advice.tiers)
        yield Line(f"No tier holds it: at most {most:,} of {counted(advice.groups, 'group')} fit.", "bold red")
        yield Line(f"  In the whole cluster, {advice.message}.")
        return
    yield Line(f"Tier {advice.tier} ({_chosen(advice).level}) is the lowest that holds it. Set:", "bold green")
    yield Line()
    yield from map(Line, advice.setting.splitlines())
