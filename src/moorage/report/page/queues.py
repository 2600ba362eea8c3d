"""The queues, as the page wants them."""

from collections.abc import Iterator

from moorage.engine.engine import Engine
from moorage.planning.queues import accounts_of, depth_first, work_path
from moorage.report.page.model import DrawnQueue
from moorage.report.text import counted

_MOST_NAMED = 10


def drawn_queues(engine: Engine) -> Iterator[DrawnQueue]:
    """All are read at once, so the engine may go on between two."""
    reports = depth_first(engine.queue_report())
    for report in reports:
        queue, waiting = report.queue, report.waiting
        notes = [f"{queue.key.kind}, {queue.spec.stop.value}."]
        if not queue.children:
            notes.append(f"{counted(report.running, 'workload')} running, {len(waiting):,} waiting.")
        notes += (f"{place}. {work_path(work)}" for place, work in enumerate(waiting[:_MOST_NAMED], 1))
        nodes = sorted({pod.node for work in queue.running for pod in work.charges if pod.node})
        accounts = accounts_of(report.figures)
        yield DrawnQueue(queue.name, len(queue.path) - 1, accounts, len(waiting), queue.problem, notes, nodes)
