"""When waiting work could start, going by the run times that the running pods state."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from math import inf

from moorage.engine.backfill.forecast import Viewpoint
from moorage.kube.timestamps import whole_time
from moorage.planning.results import ExplainedGang, ExplainedPod
from moorage.planning.world import InputWorld
from moorage.state.pods import Gang, PodRecord, Work
from moorage.state.seats import NEVER

_MOST_FORECASTS = 50
_LAST_MOMENT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Forecast:
    """Times are in RFC 3339. The present of a dump is the last moment that it records."""

    def __init__(self, world: InputWorld, *, is_live: bool) -> None:
        self._engine = world.engine
        made = (each.metadata.creation_timestamp for each in world.manifests.objects)
        moments = [each.timestamp() for each in made if each]
        moments += (pod.started for pod in world.engine.pods.values() if pod.started < NEVER)
        self._now = time.time() if is_live else max(moments, default=0)

    def add_to(self, pods: Iterable[tuple[str, ExplainedPod]], gangs: Mapping[Gang, ExplainedGang]) -> None:
        """For the first few that must wait and are in no queue."""
        known = self._engine.pods
        waiting: list[tuple[PodRecord | None, ExplainedPod | ExplainedGang]] = [
            (next((pod for pod in gang.seats if not pod.node), None), each) for gang, each in gangs.items()
        ]
        waiting += ((known.get(key), each) for key, each in pods if not each.gang)
        unqueued = [(pod, each) for pod, each in waiting if pod and each.message and not pod.work]
        for pod, each in unqueued[:_MOST_FORECASTS]:
            if (start := self._engine.expected_start(pod, self._now)) and (moment := _written(start.at)):
                each.expected_start = moment
                each.notes.append(f"It can start at {moment}, if what runs ends on time and nothing overtakes it.")

    def of_work(self, work: Work) -> str | None:
        """The first end after which its turn would bring both quota and nodes, if nothing else started meanwhile."""
        engine, cluster = self._engine, self._engine.cluster
        viewpoint = Viewpoint(self._now, -(2**31), -inf)
        timed = (pod for pod in engine.pods.values() if pod.node and pod.ends_at < inf and pod.work is not work)
        ends = {pod: viewpoint.expects_end(pod) for pod in timed}

        def starts_after(moment: float) -> bool:
            with cluster.trial():
                cluster.lift([pod for pod, end in ends.items() if end <= moment])
                return not engine.examine_work(work).reason

        moments = sorted(set(ends.values()))
        first = bisect_left(moments, True, key=starts_after)
        return _written(moments[first]) if first < len(moments) else None


def _written(moment: float) -> str | None:
    return whole_time(moment) if 0 <= moment < _LAST_MOMENT else None
