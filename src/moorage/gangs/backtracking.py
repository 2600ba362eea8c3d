"""Depth-first search over steps that each place something in a trial, within a budget."""

from collections.abc import Callable, Generator, Sequence

Ways = Generator[None, None, None]
"""Yields once for each way to place something, while that way is in effect in a trial."""


class StepAllowance:
    """Counted in steps of roughly ten microseconds, not in time, so that a search gives the same answer everywhere."""

    def __init__(self, steps: int) -> None:
        self._given = self._left = steps
        self.ran_out = False

    @property
    def spent(self) -> int:
        return self._given - self._left

    def spend(self, steps: int) -> bool:
        """Returns False, spending nothing, if there is not that much left."""
        if steps > self._left:
            self.ran_out = True
            return False
        self._left -= steps
        return True


def advance(ways: Ways) -> bool:
    """Go on to the next way. Returns False if there is none."""
    return next(ways, False) is None


def all_of(steps: Sequence[Callable[[], Ways]], may_go_back: Callable[[], bool]) -> Ways:
    """Each way to take all the steps. A stack stands in for recursion, because a gang may have thousands of pods."""
    stack: list[Ways] = []
    try:
        while True:
            if len(stack) == len(steps):
                yield
            else:
                stack.append(steps[len(stack)]())
            while stack and not advance(stack[-1]):
                stack.pop()
                if not may_go_back():
                    return
            if not stack:
                return
    finally:
        # Trials nest, so they must end in the reverse of the order in which they began.
        while stack:
            stack.pop().close()
