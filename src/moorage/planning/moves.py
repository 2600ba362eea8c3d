"""The moves that make room for a workload, and what the other questions about moves share with that one."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf

from moorage.api.config.arguments import GangArgs
from moorage.api.node import Node
from moorage.api.restarts import restart_after
from moorage.framework.internal_plugin import PluginError
from moorage.moves.confirming import play
from moorage.moves.model import Answer
from moorage.moves.restarting import start_again
from moorage.moves.room import room_for
from moorage.moves.scene import Scene
from moorage.moves.search import STEPS
from moorage.planning.explain_targets import find_subjects, with_next_run
from moorage.planning.moves_results import Blocker, Landing, Moves, planned_moves
from moorage.planning.plan import Question
from moorage.planning.world import InputWorld
from moorage.simulation.budgets import Budgets
from moorage.simulation.results import PlannedPod
from moorage.simulation.world import World
from moorage.state.pods import NOWHERE, Gang, PodRecord

Onlooker = Callable[[InputWorld], None]
"""It is shown the world before the moves, which are then made there."""


def scene_of(world: World, seed: int, *, seated: Container[PodRecord] = (), coming: Sequence[Node] = ()) -> Scene:
    """Here a pod also stays if the API server would refuse its replacement, or if it has just been `seated`."""
    refusals: dict[tuple[str, int], str] = {}

    def why_stays(record: PodRecord) -> str:
        if record in seated:
            return "has just been given its room"
        pod = world.pod(record.key)
        if (key := (record.namespace, id(pod.spec))) not in refusals:
            refusal = world.prepared.admission.refusal_to_replace(pod)
            refusals[key] = f"would not be made again: {refusal}" if refusal else ""
        return refusals[key]

    return Scene(world.engine.cluster, world.engine.profile_for, seed, also_stays=why_stays, coming=coming)


def make(scene: Scene, answer: Answer) -> None:
    """Play its moves and seat those who waited. Outside a trial, that is for good."""
    with scene.cluster.trial() as trial:
        scene.cluster.lift(answer.awaited)
        fault = play(scene, answer.moves)
        assert fault is None, fault
        for pod, _ in answer.placements:
            scene.cluster.release(pod)
        for pod, node in answer.placements:
            # The search proved them together. One that relies on a later one need not pass on its own.
            if not scene.land(pod, node):
                scene.cluster.place(pod, node)
        trial.commit()


def moves_for(question: Question, target: str, onlooker: Onlooker | None = None) -> Moves:
    """On the cluster as it stands. A workload's gangs and pods are served one after the other. Raises InputError."""
    source = question.source
    world = InputWorld(source, question.settings, question.seed, question.warnings, with_next_run(source, target))
    engine = world.engine
    engine.restore_holds()
    Budgets(world).publish()
    keys, gangs, _ = find_subjects(world, target, source._namespace)
    if onlooker:
        onlooker(world)
    seated = set[PodRecord]()
    scene = scene_of(world, question.seed, seated=seated)
    result, waiting = Moves([], [], True, None, True, world.warnings), _waiting(world, keys, gangs)
    for name, key in waiting.items():
        pod = engine.pods.get(key)
        answer = room_for_waiting(world, scene, pod) if pod else _hopeless(world.unmade[key].message)
        if not answer.found and pod and pod.gang and pod.gang.is_in_part:
            answer = _or_elsewhere(question, world, scene, pod, answer)
        result.optimal &= answer.optimal
        if not answer.found:
            result.found, result.message = False, f"{name}: {answer.message}"
            result.blocked = [Blocker(each.node, each.key, scene.why_stays(each)) for each in answer.in_the_way]
            break
        _note_awaited(world, answer)
        result.moves += planned_moves(scene, answer.moves)
        result.placed += (Landing(each.namespace, each.name, node) for each, node in answer.placements)
        seated.update(each for each, _ in answer.placements)
        make(scene, answer)
    if result.moves:
        own = [*filter(None, map(engine.pods.get, keys)), *(pod for gang in gangs for pod in gang.seats)]
        _note_rivals(world, {*own, *(each for pod in own if pod.gang for each in pod.gang.seats)})
    if not waiting:
        result.message = f"no pod of {target} is waiting"
    # Each search was best for its own pods, and knew nothing of the others.
    result.optimal &= len(waiting) < 2 or not result.placed or (result.found and not result.moves)
    sources = {each.source for each in result.moves}
    result.emptied = sorted(node for node in sources if seated.issuperset(scene.tenants(node)))
    return result


def _waiting(world: World, keys: Iterable[str], gangs: Iterable[Gang]) -> dict[str, str]:
    """By what each gang or lone pod is called, the key of one of its pods that has no node."""
    found: dict[str, str] = {}
    every = [*(pod.key for gang in gangs for pod in gang.seats), *keys]
    for key in every:
        if world.has(key) and not world.node_of(key):
            pod = world.engine.pods.get(key)
            found.setdefault(f"gang {pod.gang.key}" if pod and pod.gang else key, key)
    return found


def _hopeless(reason: str) -> Answer:
    return Answer(optimal=True, found=False, message=reason)


def room_for_waiting(world: World, scene: Scene, pod: PodRecord, steps: int = STEPS) -> Answer:
    """For it, or for its whole gang, unless what it waits for is something other than room."""
    engine, gang = world.engine, pod.gang
    try:
        reason = engine.examine_gang(gang)[0].message if gang else ""
        unit = engine.units.get(pod.key)
        if unit is None or unit.gate:
            return _hopeless(unit.gate if unit and unit.gate else reason or "it is not in the scheduler's queue")
        if gang and (unit.unmade or gang.spec is None or gang.spec.problem):
            return _hopeless("it" + (reason or "").removeprefix(f"gang {gang.key}"))
        if reason := _admit(world, pod):
            return _hopeless(reason)
        return _with_patience(scene, [each for each in unit.pods if not each.node], steps)
    except PluginError as error:
        return Answer(found=False, message=str(error))


def _with_patience(scene: Scene, pods: Sequence[PodRecord], steps: int) -> Answer:
    """No pod is evicted where waiting for those that are terminating would do."""
    now = room_for(scene, pods, steps=steps, explains=True)
    if (now.found and not now.moves) or not (leaving := scene.leaving()):
        return now
    with scene.cluster.trial():
        scene.cluster.lift(leaving)
        later = room_for(scene, pods, steps=steps, explains=not now.found)
    if now.found and not (later.found and len(later.moves) < len(now.moves)):
        return replace(now, optimal=now.optimal and later.optimal)
    return replace(later, awaited=leaving)


def _note_awaited(world: World, answer: Answer) -> None:
    if answer.awaited:
        used = {node for _, node in answer.placements} | {each.target for each in answer.moves}
        pods = [each for each in answer.awaited if each.node in used] or answer.awaited
        world.warnings.append(f"first wait for {len(pods):,} terminating pod(s) to go, such as {pods[0].key}")


def _note_rivals(world: World, served: Container[PodRecord]) -> None:
    units = world.engine.units
    others = (pod for pod in world.engine.pods.values() if not (pod.node or pod.is_expected or pod in served))
    if rivals := sorted(pod.key for pod in others if (unit := units.get(pod.key)) and not unit.gate):
        world.warnings.append(
            f"{len(rivals):,} other pod(s) wait too, such as {rivals[0]}, and may take the room first"
        )


def _or_elsewhere(question: Question, world: World, scene: Scene, pod: PodRecord, failure: Answer) -> Answer:
    """Its gang runs in part, and has no room in its domain. If it has a deadline, that counts as past."""
    gang, unit = pod.gang, world.engine.units.get(pod.key)
    if not (gang and gang.spec and unit and unit.gang) or gang.quorum([*gang.placed, *unit.pods]).lack():
        return failure
    default = GangArgs.seconds(question.settings.move_args.restart_after)
    try:
        if restart_after([each.source for each in unit.pods if each.source], default) == inf or _admit(world, pod):
            return failure
        scene.let_restart(gang)
        answer = start_again(scene, unit.pods)
    except (ValueError, PluginError) as error:
        answer = Answer(found=False, message=str(error))
    if answer.found:
        return answer
    return replace(failure, message=f"{failure.message}, and it cannot start again elsewhere: {answer.message}")


def _admit(world: World, pod: PodRecord) -> str:
    """Keep its work to the flavors that its queue offers, or say why that offers none."""
    if not (pod.work and (queues := world.engine.cluster.queues)):
        return ""
    from moorage.queues.flavoring import Flavoring

    standing = world.engine.examine_work(pod.work)
    if standing.reason and not standing.flavors:
        return standing.reason
    Flavoring(queues).give([each for each in pod.work.pods if not each.node], standing.flavors)
    return ""


def blockers_of(scene: Scene, node: str) -> Iterator[Blocker]:
    """What keeps it from being emptied, however much room there is."""
    if reason := scene.why_kept(node):
        yield Blocker(node, None, reason)
    else:
        yield from (Blocker(node, pod.key, why) for pod in scene.tenants(node) if (why := scene.why_stays(pod)))


def why_not_emptied(scene: Scene, node: str) -> list[Blocker]:
    """Of a cordoned node: the pods that may not move, or else those that the scheduler would find no node for."""
    if blockers := list(blockers_of(scene, node)):
        return blockers
    with scene.cluster.trial():
        for pod in scene.tenants(node):
            if pod.node != node:
                continue
            party, why = scene.party(pod), ""
            scene.lift(party)
            if pod.gang:
                why = "" if scene.land_gang(party) else f"is in gang {pod.gang.key}, which finds no room as a whole"
            elif (row := scene.judge(pod).choose(pod, scene.seed)) == NOWHERE:
                why = f"finds no node: {scene.judge(pod).diagnose().message}"
            else:
                scene.profile_of(pod).assume(pod, row)
            if why:
                blockers.append(Blocker(node, pod.key, why))
    return blockers


def note_unplaced(world: InputWorld, planned: Iterable[PlannedPod], fate: str) -> None:
    """Of the pods that needed a node, for which a plan was made before any move. `fate` is that of the pending."""
    pods = list(planned)
    pending = [each for each in pods if not each.node]
    if placed := len(pods) - len(pending):
        world.warnings.append(f"{placed:,} pod(s) that need a node are first placed, as `moorage plan` would")
    if pending:
        first = f"{pending[0].namespace}/{pending[0].name}"
        world.warnings.append(f"{len(pending):,} pod(s) fit nowhere, such as {first}, and {fate}")
