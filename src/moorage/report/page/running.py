"""The picture of a running scheduler's cluster."""

from collections.abc import Iterator

from moorage.api.held_room import split_held_room
from moorage.api.meta import find_condition
from moorage.api.pod import Pod
from moorage.engine.engine import Engine
from moorage.engine.units import Stage
from moorage.report.page.drawing import Drawing, by_reason, header
from moorage.report.page.model import Picture


def draw_running(engine: Engine, picture: Picture) -> Iterator[None]:
    """Fills the picture in short steps, between which the engine may go on."""
    drawing, units = Drawing(engine.cluster), list(engine.units.items())
    yield from drawing.steps()
    waiting = []
    for key, unit in units:
        pod = engine.pods.get(key)
        if pod and pod.source and not pod.node and not pod.is_expected:
            waiting.append((key, (unit.stage is Stage.GATED and unit.gate) or recorded_reason(pod.source)))
        yield
    picture.clusters, picture.pending = [drawing.result], by_reason(waiting)
    picture.figures = header(picture, len(drawing.result.nodes), len(waiting))


def recorded_reason(pod: Pod) -> str:
    """What its scheduler wrote in its status, which a standby knows as well as the leader."""
    condition = find_condition(pod.status.conditions, "PodScheduled")
    return (condition and split_held_room(condition.message)[0]) or "It has not been tried yet."
