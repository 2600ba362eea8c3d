"""The ways in which a workload gets no pods."""


class FieldError(Exception):
    """An object that cannot be planned at all. It reaches the user as an InputError, with the object's origin."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")


class NotAdmitted(Exception):
    """A pod or claim that would be refused. The reasons omit its name, so that one refusal serves every replica."""

    def __init__(self, *reasons: str, invalid: bool = False, plural: str = "pods") -> None:
        super().__init__(reasons[0] if len(reasons) == 1 else f"[{', '.join(reasons)}]")
        self.invalid, self.plural = invalid, plural

    def message(self, name: str) -> str:
        return f'Pod "{name}" is invalid: {self}' if self.invalid else f'{self.plural} "{name}" is forbidden: {self}'


class Unplannable(Exception):
    """A valid workload whose pods cannot be worked out from this input."""
