"""Which of the pods that may not move keep waiting work out."""

from collections.abc import Callable, Sequence

import numpy as np

from moorage.moves.scene import Scene
from moorage.moves.search import Placements
from moorage.state.arrays import Mask
from moorage.state.pods import PodRecord

_MOST_PUT_BACK = 32


def in_the_way(
    scene: Scene, guests: Sequence[PodRecord], suitable: Mask, seat: Callable[[Mask], Placements | None]
) -> list[PodRecord] | None:
    """Few, on nodes that would hold the guests if those and all that may move were gone. None if no nodes would.

    `seat` places the guests within some nodes, if it can.
    """
    cluster, hosted = scene.cluster, {pod.gang or pod for pod in guests}
    others = {
        row: [pod for pod in scene.tenants(cluster.nodes.names[row]) if (pod.gang or pod) not in hosted]
        for row in suitable.nonzero()[0].tolist()
    }
    staying = {row: [pod for pod in pods if not scene.may_move(pod)] for row, pods in others.items()}

    def nodes_that_do(within: Mask) -> set[int]:
        with cluster.trial():
            return {cluster.nodes.row_of[node] for _, node in seat(within) or ()}

    with cluster.trial():
        within, most = np.zeros_like(suitable), 0
        spots = cluster.lift(())
        while not (rows := nodes_that_do(within) if within.any() else set()):
            if (within == suitable).all():
                return None
            opened = [row for row, pods in staying.items() if len(pods) <= most and not within[row]]
            spots |= cluster.lift(pod for row in opened for pod in others[row])
            within[opened], most = True, 2 * most or 1
        chosen = np.zeros_like(suitable)
        chosen[list(rows)] = True
        suspects = sorted((pod for row in rows for pod in staying[row]), key=lambda pod: (scene.size(pod), pod.key))
        harmless = set()
        for pod in suspects[:_MOST_PUT_BACK]:
            with cluster.trial() as trial:
                cluster.place(pod, *spots[pod])
                if nodes_that_do(chosen):
                    harmless.add(pod)
                    trial.commit()
    return sorted(set(suspects) - harmless, key=lambda pod: (pod.node, pod.key))
