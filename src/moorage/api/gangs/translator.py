"""What a kind of workload must say for its pods to form gangs with no PodGroup."""

from collections.abc import Callable
from typing import Any, NamedTuple

from moorage.api.gangs.model import GangSpec, Membership
from moorage.api.meta import Object
from moorage.api.pod import Pod


class Translator(NamedTuple):
    """It says who belongs and how many are needed. PodGroups and Kueue's annotations are laid over that elsewhere."""

    label: str
    """Every member has it. A pod without it is not shown to `member_of`."""
    owners: tuple[type[Object], ...]
    """The kinds that `member_of` puts in its keys. A scheduler watches them where it can."""
    member_of: Callable[[Pod], Membership | None]
    """`role` is the name of Kueue's pod set. `stated` serves while the owner is not known: by default, any one pod."""
    describe: Callable[[Any], GangSpec]
    """From one of `owners`. It must not count a pod that comes only after the others run."""
