"""The topology for people: the tree with what is free, then the nodes that are outside a level."""

from collections.abc import Iterator

from moorage.api.quantity import format_amount
from moorage.planning.results import Domain, Network
from moorage.report.text import MAX_NAMES, Line, counted, paragraphs, some, table

MAX_ROWS = 60
"""A larger tree shows only the domains with the most room under each parent."""
Row = tuple[list[str], str]


def network_report(network: Network, *, wide: bool = False) -> Iterator[Line]:
    """With `wide`, the tree goes down to the nodes, and no list is cut."""
    root = network.cluster
    limit = None
    if not wide:
        limit = next((each for each in range(MAX_ROWS, 2, -1) if _count_rows(root, each) <= MAX_ROWS), 2)
    header = [
        "DOMAIN",
        "TIER",
        "LEVEL",
        "NODES",
        *(f"FREE {name.upper() if '/' not in name else name}" for name in root.free),
    ]
    tree = table(header, _rows(root, "", limit), numeric=(1, *range(3, len(header))))
    cut = limit is not None and _count_rows(root, limit) < _count_rows(root, None)
    note = [Line("The domains with the most room are shown (-o wide shows all).", "dim")] if cut else []
    return paragraphs([tree, note, _outside(network, wide)])


def _branches(domain: Domain) -> list[Domain]:
    return [child for child in domain.children if child.tier]


def _roomiest(domain: Domain, limit: int | None) -> list[Domain]:
    """By accelerators first, then by CPU. They stay in their order."""
    branches = _branches(domain)
    if limit is None or len(branches) <= limit + 1:
        return branches
    ranked = sorted(branches, key=lambda child: (-sum(list(child.free.values())[2:]), -child.free["cpu"]))
    kept = set(map(id, ranked[:limit]))
    return [child for child in branches if id(child) in kept]


def _count_rows(domain: Domain, limit: int | None) -> int:
    shown = _roomiest(domain, limit)
    return 1 + sum(_count_rows(child, limit) for child in shown) + (len(shown) < len(_branches(domain)))


def _rows(domain: Domain, indent: str, limit: int | None) -> Iterator[Row]:
    """Without a limit, nodes too."""
    counts = {"cordoned": domain.cordoned, "unready": domain.unready}
    closed = ", ".join(f"{count:,} {why}" for why, count in counts.items() if count)
    nodes = f"{domain.nodes:,}" + (f" ({closed})" if closed else "")
    amounts = [f"{_amount(name, free)}/{_amount(name, domain.allocatable[name])}" for name, free in domain.free.items()]
    yield [indent + (domain.name or "(cluster)"), str(domain.tier), domain.level, nodes, *amounts], "none"
    shown = domain.children if limit is None else _roomiest(domain, limit)
    for child in shown:
        yield from _rows(child, f"{indent}  ", limit)
    if (hidden := len(_branches(domain)) - len(shown)) > 0:
        yield [f"{indent}  ... and {hidden:,} more", *[""] * (3 + len(amounts))], "dim"


def _amount(resource: str, amount: float) -> str:
    if resource == "memory":
        return format_amount(resource, int(amount))
    return f"{amount:.3f}".rstrip("0").rstrip(".")


def _outside(network: Network, wide: bool) -> Iterator[Line]:
    # Only the widest level of each tier: the steps below it are those of some pools alone.
    for tier in {each.tier: each for each in network.tiers}.values():
        if not tier.outside:
            continue
        if not tier.domains:
            yield Line(f"Tier {tier.tier}: no node is in a {tier.level} ({tier.why_outside}).", "dim")
            continue
        names = some(tier.outside, None if wide else MAX_NAMES)
        nodes = counted(len(tier.outside), "node")
        yield Line(f"Tier {tier.tier}: {nodes} in no {tier.level} ({tier.why_outside}): {names}", "yellow")
