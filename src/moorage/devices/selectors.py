"""Whether a CEL selector accepts a device. The runtime is loaded when the first selector is compiled."""

from functools import lru_cache

from moorage.devices.model import Sort, typed_values

_MOST_VERDICTS = 512
_NO_RUNTIME = "selectors need the package cel-expr-python, which is not installed; some platforms have no build of it"


def evaluate(expression: str, sort: Sort) -> bool | str:
    """A string says why it failed, as upstream does after `selector #N: `."""
    return _compiled(expression).evaluate(sort)


def fault_of(expression: str) -> str:
    """Why the API server would refuse the expression, or ""."""
    fault = _compiled(expression).fault
    return "" if fault is _NO_RUNTIME else fault


def names_read_by(expression: str) -> frozenset[str] | None:
    """The attributes and capacities that it can read, without their domains. None stands for all."""
    compiled = _compiled(expression)
    return frozenset() if compiled.fault else compiled.program.names


def comparisons_of(expression: str) -> tuple[frozenset[str], frozenset[str] | None]:
    """The texts that it compares attributes with, and the attributes that it does more with. None stands for all."""
    compiled = _compiled(expression)
    return (frozenset(), frozenset()) if compiled.fault else (compiled.program.literals, compiled.program.examined)


class _Selector:
    """Devices that differ only in what it does not read, such as their UUIDs, share one evaluation."""

    def __init__(self, expression: str) -> None:
        self.fault = ""
        self._verdicts: dict[object, bool | str] = {}
        try:
            from moorage.devices.cel.program import Program

            self.program = Program(expression)
        except ImportError:
            self.fault = _NO_RUNTIME
        except ValueError as error:
            self.fault = str(error)
        except RecursionError:
            self.fault = "compilation failed: it is nested too deeply"

    def evaluate(self, sort: Sort) -> bool | str:
        if self.fault:
            return f"CEL compile error: {self.fault}"
        key = self._as_seen(sort)
        verdict = self._verdicts.get(key)
        if verdict is None:
            try:
                verdict = self.program.accepts(sort)
            except ValueError as error:
                verdict = f"CEL runtime error: {error}"
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            self._verdicts[key] = verdict
        return verdict

    def _as_seen(self, sort: Sort) -> object:
        names = self.program.names
        attributes = [
            (name, isinstance(value, tuple), typed_values(value))
            for name, value in sort.attributes.items()
            if names is None or name.rpartition("/")[2] in names
        ]
        return sort.driver, sort.shared, sort.capacity, *attributes


_compiled = lru_cache(maxsize=1024)(_Selector)
