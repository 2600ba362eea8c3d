"""A trace of jobs, played under one or several configurations."""

import os
from collections.abc import Mapping
from functools import partial

from moorage.api.errors import InputError
from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.manifests.traces import read_trace
from moorage.planning.inputs import Input
from moorage.planning.network import open_nodes
from moorage.planning.plan import Question
from moorage.planning.playback_results import Amounts, Playback, PlayedJob, PlayedRun, summary_of
from moorage.planning.world import InputWorld
from moorage.simulation.driver import Progress
from moorage.simulation.playback.gpus import gpu_supplies
from moorage.simulation.playback.job_store import Run
from moorage.simulation.playback.player import Player, play
from moorage.simulation.playback.routes import Routes
from moorage.simulation.playback.submissions import priority_classes
from moorage.simulation.world import World


def play_trace(
    source: Input,
    /,
    trace: str | os.PathLike[str],
    *,
    config: ConfigPath = None,
    preset: str | None = None,
    plugins: PluginSources = (),
    seed: int = 0,
    progress: Progress | None = None,
) -> Playback:
    """Play a file of jobs on the cluster, as `moorage replay` does. Raises InputError."""
    settings, warnings = load_settings(config, preset, plugins, source._fetch_config_map)
    name = os.fspath(config) if isinstance(config, str | os.PathLike) else preset or "default"
    return play_under({name: Question(source, settings, warnings, seed, progress=progress)}, os.fspath(trace))


def play_under(questions: Mapping[str, Question], path: str) -> Playback:
    """The questions, by their runs' names, share one input."""
    source = next(iter(questions.values())).source
    routes = Routes(source._manifests.objects, source._namespace)
    trace = read_trace(path, routes.names)
    asks = dict.fromkeys(job.ask for job in trace.jobs)
    objects = [*source._manifests.objects, *routes.missing_objects, *priority_classes(asks)]

    def new_player(question: Question) -> Player:
        world = InputWorld(source, question.settings, question.seed, question.warnings, objects, timed=True)
        if not len(world.engine.cluster.nodes):
            raise InputError("the cluster has no Node: give a dump of it with -f, such as `kubectl get nodes -o json`")
        return Player(world, routes)

    played, warnings, room = [], list(trace.warnings), Amounts(0, 0, 0)
    warnings += (f"the cluster has no queue {name}, so its jobs run outside any quota" for name in routes.unknown(asks))
    for index, (name, question) in enumerate(questions.items()):
        if not index:
            idle = new_player(question)
            room = _room(idle.world)
            warnings += _notes(idle)
        player, runs = play(partial(new_player, question), trace.jobs, _part(question.progress, index, len(questions)))
        jobs = list(map(_played, runs))
        played.append(PlayedRun(name, summary_of(jobs, room), jobs))
        warnings += player.world.warnings
    return Playback(played, room, trace.began, list(dict.fromkeys(warnings)))


def _part(progress: Progress | None, index: int, count: int) -> Progress | None:
    return progress and (lambda done, total: progress(index * total + done, count * total))


def _room(world: World) -> Amounts:
    """What the input's own pods leave on the nodes that take pods."""
    cluster = world.engine.cluster
    is_open = open_nodes(cluster)

    def free(name: str) -> int:
        return int(cluster.resources.of(name).free[: len(is_open)].clip(0)[is_open].sum())

    gpus = sum(int(each.free.clip(0)[is_open].sum()) for each in gpu_supplies(cluster))
    return Amounts(gpus, free("cpu") / 1000, free("memory"))


def _notes(idle: Player) -> list[str]:
    notes, kinds = [], idle.submitter.gpu_kinds
    if kinds[1:]:
        notes.append(f"the nodes offer {', '.join(kinds)}; a trace's `gpus` are the first of these")
    if taken := int(sum((each.allocatable - each.free).sum() for each in gpu_supplies(idle.world.engine.cluster))):
        notes.append(f"the cluster's own pods never end, and hold {taken:,} GPUs; leave them out to free those")
    return notes


def _played(run: Run) -> PlayedJob:
    job, (gpus, cpu, memory) = run.job, run.form.totals
    wait = None if run.message else run.attempts[-1].start - job.submit
    size = run.form.pods, gpus, cpu / 1000, memory
    return PlayedJob(job.name, job.submit, run.attempts, wait, run.message, job.ask.queue or None, *size)
