"""What a share of a GPU costs in its queue. Where that depends on the card, the dearest one counts."""

from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from moorage.api.gpu_shares import kai
from moorage.api.gpu_shares.model import ALL_CORES, KAI, VOLCANO, Share
from moorage.api.gpu_shares.names import OF_VOLCANO
from moorage.api.node import GPU
from moorage.api.queues.kai import in_gpus
from moorage.state.nodes import NodeRecord
from moorage.state.queues.device_quota import Surcharge
from moorage.state.traits import Traits


class CardSizes(NamedTuple):
    """In MiB."""

    of_kai: frozenset[int]
    largest_of_volcano: int


def card_sizes(nodes: Iterable[NodeRecord]) -> CardSizes:
    of_kai, largest = set(), 0
    for node in nodes:
        if GPU in node.allocatable:
            of_kai.add(kai.card_memory(node.labels))
        if cards := node.allocatable.get(OF_VOLCANO.cores, 0) // ALL_CORES:
            largest = max(largest, node.allocatable.get(OF_VOLCANO.memory, 0) // cards)
    return CardSizes(frozenset(of_kai), largest)


def share_surcharge(traits: Traits, project: str, sizes: Callable[[], CardSizes]) -> Surcharge:
    """`project` is the queue's. Each knows only its own shares, and takes others' requests as they are written."""
    sharing, total = traits.sharing, Counter(traits.demand.unadvertised)
    if sharing and (sharing.project, project) == (KAI, "kai"):
        for share in sharing.shares:
            total[GPU] += in_gpus(share.cards * (share.portion or _portion(share, sizes())))
    elif sharing and (sharing.project, project) == (VOLCANO, "volcano"):
        total.subtract({name: traits.demand.requests.get(name, 0) for name in (OF_VOLCANO.memory, OF_VOLCANO.cores)})
        for share in sharing.shares:
            memory = int(share.portion * sizes().largest_of_volcano) if share.portion else share.memory
            total.update({OF_VOLCANO.memory: share.cards * memory, OF_VOLCANO.cores: share.cards * share.cores})
    return tuple(sorted((name, amount) for name, amount in total.items() if amount))


def _portion(share: Share, sizes: CardSizes) -> Fraction:
    """KAI rounds it up to hundredths."""
    smallest = min((each for each in sizes.of_kai if each >= share.memory), default=share.memory)
    return Fraction(ceil(Fraction(100 * share.memory, smallest)), 100)
