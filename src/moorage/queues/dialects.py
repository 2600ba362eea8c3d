"""Each project's dialect, loaded when one of its queues is first asked about."""

from moorage.api.queues.model import Project
from moorage.queues.dialect import Dialect
from moorage.state.queues.queues import Queues


class Dialects(dict[Project, Dialect]):
    def __init__(self, queues: Queues) -> None:
        super().__init__()
        self._queues = queues

    def __missing__(self, project: Project) -> Dialect:
        return self.setdefault(project, _dialect_of(project)(self._queues))


def _dialect_of(project: Project) -> type[Dialect]:
    if project == "kueue":
        from moorage.queues.kueue.dialect import KueueDialect

        return KueueDialect
    if project == "volcano":
        from moorage.queues.pooled.volcano import VolcanoDialect

        return VolcanoDialect
    from moorage.queues.pooled.kai import KaiDialect

    return KaiDialect
