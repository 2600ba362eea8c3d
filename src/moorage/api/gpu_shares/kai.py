"""KAI's fractions. Any node's `nvidia.com/gpu` can be shared, and a pod asks by annotations."""

from collections.abc import Mapping
from fractions import Fraction

from moorage.api.gpu_shares.model import KAI, Card, Share, Sharing, whole_number
from moorage.api.gpu_shares.names import COUNT, FRACTION, GPU_GROUP, MEMORY
from moorage.api.node import GPU
from moorage.api.pod import Pod

MEMORY_LABEL = "nvidia.com/gpu.memory"
UNKNOWN_MEMORY = 100
"""What KAI takes a card to have where no label says, so that fractions still add up."""
_MIB = 2**20
_MOST_CARDS = 1024
"""A node that claims more is no reason to run out of memory."""


def card_memory(labels: Mapping[str, str]) -> int:
    """Rounded down to hundreds of MiB. Some versions of GPU feature discovery write the label in bytes."""
    memory = whole_number(labels.get(MEMORY_LABEL, "")) or 0
    if memory >= _MIB:
        memory //= _MIB
    return memory - memory % 100 or UNKNOWN_MEMORY


def card_name(index: int) -> str:
    return f"gpu-{index}"


def cards(labels: Mapping[str, str], count: int) -> tuple[Card, ...]:
    memory, product = card_memory(labels), labels.get("nvidia.com/gpu.product", "")
    return tuple([Card(card_name(index), KAI, memory, type=product) for index in range(min(count, _MOST_CARDS))])


def sharing(pod: Pod) -> Sharing | None:
    asked = _asked(pod)
    if (asked and asked.shares) or not pod.spec.node_name or not (held := groups(pod.metadata.labels)):
        return asked
    if asked and _limits_gpus(pod):
        return asked
    # Its annotations were dropped or make no sense, and the cards must not seem free.
    return Sharing(KAI, (Share("gpu", len(held), portion=Fraction(1)),))


def _limits_gpus(pod: Pod) -> bool:
    return any(GPU in each.resources.limits for each in pod.spec.init_containers + pod.spec.containers)


def _asked(pod: Pod) -> Sharing | None:
    """As KAI's webhook judges it."""
    given = pod.metadata.annotations
    if FRACTION not in given and MEMORY not in given:
        return _refused(COUNT, f"it needs {FRACTION} or {MEMORY}") if COUNT in given else None
    if FRACTION in given and MEMORY in given:
        return _refused(MEMORY, f"it cannot be given with {FRACTION}")
    if _limits_gpus(pod):
        return _refused(FRACTION if FRACTION in given else MEMORY, f"it cannot be given with a limit of {GPU}")
    if not (count := whole_number(given.get(COUNT, "1"))):
        return _refused(COUNT, "it must be a whole number above 0")
    if MEMORY in given:
        memory = whole_number(given[MEMORY])
        share = Share("gpu", count, memory) if memory else None
        return Sharing(KAI, (share,)) if share else _refused(MEMORY, "it must be a whole number of MiB above 0")
    if portion := _portion(given[FRACTION]):
        return Sharing(KAI, (Share("gpu", count, portion=portion),))
    return _refused(FRACTION, "it must be a number above 0 and below 1")


def _portion(text: str) -> Fraction | None:
    if not text.isascii() or "_" in text or text != text.strip():
        return None  # Python would read these, and Go does not.
    try:
        number = float(text)
    except ValueError:
        return None
    return Fraction(repr(number)) if 0 < number < 1 else None


def _refused(annotation: str, why: str) -> Sharing:
    return Sharing(KAI, fault=f"KAI refuses the annotation {annotation}: {why}")


def groups(labels: Mapping[str, str]) -> list[str]:
    """One for each card that a running pod has a share of."""
    return sorted({value for key, value in labels.items() if key.partition("/")[0] == GPU_GROUP})
