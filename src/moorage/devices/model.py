"""What the allocator reads and answers. Claims and the shares of a GPU are both translated to this.

Amounts are thousandths. The allocator knows a device by its *position* in the node's list, and a counter by its index
in `Usage.counters`, so that nodes which are built alike pose the same problem.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.api.devices import MOST_DEVICES, DeviceTaint, DeviceToleration

ALL = 0
"""The count of an option that takes every device that it matches."""
PERCENT_OF = "% of "
"""Before a capacity's name, it asks for that percentage of whatever the device has. Only shares of a GPU do."""


@dataclass(frozen=True, slots=True)
class Version:
    """An attribute that is a semantic version. It never equals a string."""

    text: str

    def __str__(self) -> str:
        return self.text


Scalar = bool | int | str | Version
Attribute = Scalar | tuple[Scalar, ...]
Amounts = tuple[int, ...]
"""One for each of a sort's capacities, in their order."""


class Capacity(NamedTuple):
    """How much a device has of something, and its policy for requests."""

    name: str
    """As the slice spells it, which is how a request must."""
    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    minimum: int | None = None
    maximum: int | None = None
    step: int | None = None

    def charge(self, requested: int | None) -> int | None:
        """What a request costs once it is rounded up, or None if the policy has no such size."""
        if requested is None:
            return self.value if self.default is None else self.default
        if self.minimum is None:
            if not self.valid_values:
                return requested
            return min((valid for valid in self.valid_values if valid >= requested), default=None)
        amount = max(requested, self.minimum)
        if self.step:
            amount += (self.minimum - amount) % self.step
        return amount if self.maximum is None or amount <= self.maximum else None


@dataclass(frozen=True, eq=False)
class Sort:
    """All that a request can tell of a device. Sorts are compared by identity, so intern them by `key`."""

    driver: str
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """By `domain/name`."""
    capacity: tuple[Capacity, ...] = ()
    shared: bool = False
    """Whether several requests may have it at once, up to its capacities."""
    taints: tuple[DeviceTaint, ...] = ()
    """Only those that bar a request."""

    def key(self) -> object:
        attributes = frozenset((name, isinstance(v, tuple), typed_values(v)) for name, v in self.attributes.items())
        return self.driver, attributes, self.capacity, self.shared, self.taints


def typed_values(attribute: Attribute) -> tuple[tuple[type, Scalar], ...]:
    """Each value with its type, since Python takes True for 1."""
    return tuple((type(value), value) for value in (attribute if isinstance(attribute, tuple) else (attribute,)))


class Draw(NamedTuple):
    """What a partition takes from a counter that it shares with the partitions that overlap it."""

    counter: int
    amount: int


class Device(NamedTuple):
    sort: Sort
    draws: tuple[Draw, ...] = ()


class Option(NamedTuple):
    """One way to meet a request: its `exactly`, or an entry of its `firstAvailable`."""

    name: str
    """As results have it: `request`, or `request/subrequest`."""
    device_class: str = ""
    selectors: tuple[str, ...] = ()
    """The request's own. Only the caller's `Matcher` reads these, and the class's."""
    count: int = 1  # type: ignore[assignment]  # The API's word, though tuples have a method of that name.
    admin: bool = False
    capacity: tuple[tuple[str, int], ...] = ()
    tolerations: tuple[DeviceToleration, ...] = ()

    def charges(self, sort: Sort) -> Amounts | None:
        """What this would take of such a device's capacities, or None if not even an unused one could give it."""
        requested = dict(self.capacity)
        amounts = []
        for capacity in sort.capacity:
            if (percent := requested.pop(PERCENT_OF + capacity.name, None)) is not None:
                requested[capacity.name] = capacity.value * percent // 100_000
            amount = capacity.charge(requested.pop(capacity.name, None))
            if amount is None or amount > capacity.value:
                return None
            amounts.append(amount)
        return None if requested else tuple(amounts)

    def untolerated(self, sort: Sort) -> DeviceTaint | None:
        return next((taint for taint in sort.taints if not any(t.tolerates(taint) for t in self.tolerations)), None)


class Request(NamedTuple):
    name: str
    options: tuple[Option, ...]
    """The first that leads to a solution is taken."""


class Constraint(NamedTuple):
    """The devices have a value of the attribute in common or, if `distinct`, no two of them do."""

    attribute: str
    distinct: bool = False
    requests: tuple[str, ...] = ()
    """Names of requests or of options. None stands for all."""

    def binds(self, request: Request, option: Option) -> bool:
        return not self.requests or request.name in self.requests or option.name in self.requests


class Claim(NamedTuple):
    """What a claim wants. It has no name, so that the claims of one template are equal."""

    requests: tuple[Request, ...]
    constraints: tuple[Constraint, ...] = ()
    limit: int = MOST_DEVICES
    """How many devices it can hold."""


class Usage(NamedTuple):
    """What others hold of a node's devices. Admin access holds nothing."""

    taken: int = 0
    """A bit for each position whose device is held whole."""
    shares: tuple[tuple[int, Amounts], ...] = ()
    """For each shared device that anyone holds, by ascending position: that, and the sum of the shares."""
    counters: tuple[int, ...] = ()
    """What is left of each."""


class Pick(NamedTuple):
    """One device, given to one request."""

    claim: int
    """An index into the claims."""
    option: Option
    position: int
    share: Amounts | None = None
    """What it takes of a shared device. None if it takes the whole."""


class SelectorFailure(NamedTuple):
    """A selector could not judge a device. That is an error only if the search comes to the device."""

    text: str
    """Such as `selector #0: CEL runtime error: no such key: model`."""
    device_class: str = ""
    """If the selector is a class's."""


class AllocationError(Exception):
    """What upstream takes for an error, which ends the pod's attempt on every node."""

    def __init__(self, text: str, claim: int | None = None, request: str = "") -> None:
        super().__init__(text)
        self.text, self.claim, self.request = text, claim, request

    def message(self, claim_names: Sequence[str]) -> str:
        """In upstream's words, given each claim's `namespace/name`."""
        if self.claim is None:
            return self.text
        request = f", request {self.request}" if self.request else ""
        return f"claim {claim_names[self.claim]}{request}: {self.text}"


class ConstraintError(AllocationError):
    """A request for all devices came to one that breaks a constraint. Only the caller knows the device's name."""

    def __init__(self, claim: int, request: str, position: int) -> None:
        super().__init__("cannot add device {} because a claim constraint would not be satisfied", claim, request)
        self.position = position

    def naming(self, device: str) -> AllocationError:
        """The error for `driver/pool/device`."""
        return AllocationError(self.text.format(device), self.claim, self.request)


class SearchTooLongError(Exception):
    """The search has used up its steps. Upstream's counterpart is the filter's timeout, which rejects one node."""
