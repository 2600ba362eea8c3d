"""Holds a smaller cluster against today's, by playing every loss on both as `resilience` does."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.moves.model import Move
from moorage.moves.survival import Objection
from moorage.planning.plan import Question, answer_on
from moorage.planning.resilience import Loss, levels_to_lose, resilience
from moorage.planning.world import Outcome
from moorage.simulation.results import PlannedPod


class Survivors:
    """Raises InputError for a level that no node is in."""

    def __init__(self, question: Question, outcome: Outcome, by: Sequence[str]) -> None:
        self.levels = levels_to_lose(outcome, by, "--survive")
        self._question, self._engine = question._replace(progress=None, warnings=[]), outcome.world.engine
        self._named = {name: levels_to_lose(outcome, [name])[0] for name in by}
        self._worst = defaultdict[str, Counter[str]](Counter)
        """By level, the most that one loss strands today of each pod, or of each workload's new ones."""
        exposed = set[str]()
        for name, loss in self._losses((), ()):
            self._worst[name] |= Counter(map(self._identity, loss.stranded))
            exposed.update(f"{pod.namespace}/{pod.name}" for pod in loss.stranded)
        self.caveat = (
            f"even now a loss strands {len(exposed):,} pod(s), such as {min(exposed)}, and no room is kept for those"
            if exposed
            else ""
        )

    def objections(self, moves: Sequence[Move], gone: Collection[str]) -> list[Objection]:
        found, cluster = list[Objection](), self._engine.cluster
        for name, loss in self._losses(moves, set(gone)):
            if worse := Counter(map(self._identity, loss.stranded)) - self._worst[name]:
                level = self._named[name]
                domain = next(each for each in range(level.domains.size) if level.title(each) == loss.domain)
                pods = list(filter(None, map(self._engine.pods.get, sorted(worse))))
                if not pods:
                    there = (cluster.nodes.names[row] for row in (level.domains.ids == domain).nonzero()[0])
                    pods = [pod for node in there for pod in cluster.pods_on(node) if not pod.stays_with_its_node]
                found.append(Objection(level, domain, pods))
        return found

    def _losses(self, moves: Sequence[Move], gone: Collection[str]) -> Iterator[tuple[str, Loss]]:
        stays = [row for name, row in self._engine.cluster.nodes.row_of.items() if name not in gone]
        names = [name for name, level in self._named.items() if not level.domains.missing[stays].all()]
        if names:
            outcome = answer_on(self._question, list(self._objects_after(moves, gone)))
            for name in names:
                yield from ((name, loss) for loss in resilience(self._question, outcome, [name]).losses)

    def _objects_after(self, moves: Sequence[Move], gone: Collection[str]) -> Iterator[Object]:
        targets = {move.pod.key: move.target for move in moves}
        for each in self._question.source._manifests.objects:
            if isinstance(each, Pod) and each.key in targets:
                yield replace(each, spec=replace(each.spec, node_name=targets[each.key]))
            elif (each.spec.node_name if isinstance(each, Pod) else type(each) is Node and each.key) not in gone:
                yield each

    def _identity(self, pod: PlannedPod) -> str:
        """A replacement with a new name may stand for any of its workload's pods."""
        key = f"{pod.namespace}/{pod.name}"
        return key if key in self._engine.pods or not pod.workload else f"{pod.namespace}/{pod.workload}"
