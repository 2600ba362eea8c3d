"""The picture of some moves: the cluster before them, and after."""

from collections.abc import Iterator

from moorage.planning.moves_results import Blocker, Moves
from moorage.planning.world import InputWorld
from moorage.report.moves import blocked_title, by_wave, details, headline, steps_of
from moorage.report.page.drawing import counted, drawn, unless_zero
from moorage.report.page.model import DrawnCluster, Move, NodeState, Picture, Remark
from moorage.report.text import MAX_NAMES


class BeforeAndAfter:
    def note_before(self, world: InputWorld) -> None:
        self._world, self._before = world, drawn(world.engine.cluster)

    def picture(self, result: Moves) -> Picture:
        """Once the moves are made in that world."""
        before, after = self._before, self._after(result)
        before.name, after.name = "Before", "After"
        picture = Picture("moves", "The cluster before and after the moves", [before, after], warnings=result.warnings)
        picture.remarks = list(_remarks(result))
        blocked = len({each.node for wave in result.waves for each in wave.blocked})
        picture.figures = [
            counted(len(before.nodes), "node"),
            counted(len(result.moves), "move"),
            *unless_zero({"emptied": len(result.emptied), "placed": len(result.placed)}),
            *unless_zero({"blocked": blocked}, is_bad=True),
        ]
        return picture

    def _after(self, result: Moves) -> DrawnCluster:
        states: dict[str, NodeState] = dict.fromkeys(result.emptied if result.saving else (), "drained")
        for wave in result.waves:
            states |= dict.fromkeys([*wave.added, *wave.added_after], "added")
            states |= dict.fromkeys((each.node for each in wave.blocked), "undrained")
        # A pod that moves twice is shown from its first node to its last.
        moves: dict[str, Move] = {}
        for each in result.moves:
            key = f"{each.namespace}/{each.name}"
            moves.setdefault(key, Move(key, each.source, None, "placed", "")).target = each.target
        placed = {f"{each.namespace}/{each.name}" for each in result.placed}
        after = drawn(self._world.engine.cluster, placed | moves.keys(), states)
        for node in after.nodes:
            node.is_room &= node.state != "drained"
        after.moves = list(moves.values())
        return after


def _remarks(result: Moves) -> Iterator[Remark]:
    yield Remark("Answer", headline(result), " ".join(details(result)), not result.found, result.emptied)
    for number, wave, moves in by_wave(result):
        text = f"{steps_of(wave, MAX_NAMES)}; moves: {len(moves):,}"
        yield Remark("Waves", f"Wave {number:,}", text, bool(wave.blocked), wave.emptied)
        yield from (_blocker(f"{each.node}, in wave {number:,}", each, "Blocked") for each in wave.blocked)
    yield from (_blocker(each.node, each, blocked_title(result)) for each in result.blocked)


def _blocker(title: str, blocker: Blocker, section: str) -> Remark:
    return Remark(section, title, f"{blocker.pod or 'It'} {blocker.message}", section == "Blocked", [blocker.node])
