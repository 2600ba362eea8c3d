"""Plans with Volcano's queues, held against what its real scheduler gave each queue and which jobs it started."""

import os

import pytest

import moorage
from moorage.api.gangs.volcano import GROUP_NAME
from moorage.planning.world import configured_world
from moorage.sandbox.controlplane import ControlPlane
from tests.support import volcano
from tests.support.builders import with_metadata, with_spec
from tests.support.cluster import Cluster
from tests.support.volcano_shares import GPU, PLUGINS, RECORDER, config_map, contest, play, play_contest, random_case

SEEDS, CONTESTS = range(30), range(15)
RECORDED = RECORDER.recorded()
OUT_OF_TURN = {f"hierarchy-{seed}" for seed in (7, 8, 9, 10, 11, 16, 18, 19, 21)}
"""Volcano leaves a parent's share as it was when its cycle began, so here it served branches in another order."""
some_then_all = pytest.mark.parametrize(
    "seeds", [SEEDS[:8], pytest.param(SEEDS[8:], marks=pytest.mark.slow)], ids=("some", "the rest")
)


def loaded(case):
    return moorage.load(objects=[config_map(case.plugin, case.actions), *case.objects])


@some_then_all
@pytest.mark.parametrize("plugin", PLUGINS)
def test_each_queue_deserves_what_volcano_gave_it(plugin, seeds):
    for case in (random_case(plugin, seed) for seed in seeds):
        world = configured_world(loaded(case), None, None, ())
        ours = {
            (report.queue.name, row.account.resource): row.entitled
            for report in world.engine.queue_report()
            for row in report.figures
        }
        for name, (millicores, gpus) in RECORDED[case.name]["deserved"].items():
            found = ours.get((name, "cpu"), 0), ours.get((name, GPU), 0)
            assert found == (int(millicores), int(gpus)), (case.name, name)


def started(case):
    return {pod.name.rpartition("-")[0] for pod in moorage.plan(loaded(case)).pods if pod.node}


@some_then_all
@pytest.mark.parametrize("plugin", PLUGINS)
def test_the_jobs_start_that_volcano_started(plugin, seeds):
    for case in (random_case(plugin, seed) for seed in seeds):
        theirs = set(RECORDED[case.name]["running"].split())
        assert (started(case) == theirs) == (case.name not in OUT_OF_TURN), case.name
        if case.name in OUT_OF_TURN:
            # Whatever the order, the limits are the same: Volcano's jobs all fit, and beside them no other does.
            pods = [each for each in case.objects if each["metadata"].get("annotations", {}).get(GROUP_NAME) in theirs]
            others = [each for each in case.objects if each not in pods]
            alone = [each for each in others if each["kind"] != "Pod"]
            assert started(case._replace(objects=[*alone, *pods])) == theirs, case.name
            bound = (with_metadata(with_spec(each, nodeName="large"), uid=each["metadata"]["name"]) for each in pods)
            assert not started(case._replace(objects=[*others, *bound])), case.name


@pytest.mark.parametrize("plugin", PLUGINS[:2])
def test_reclaim_evicts_as_many_as_volcano_did(plugin):
    for case in (contest(plugin, seed) for seed in CONTESTS):
        victims = [victim for pod in moorage.plan(loaded(case)).pods for victim in pod.victims]
        assert len(victims) == sum(RECORDED[case.name].values()), case.name


@pytest.mark.slow
@pytest.mark.cluster
def test_the_recording_is_what_volcano_does():
    """All of it is played only to record it anew."""
    volcano.SCHEDULER.folder()
    count = None if os.environ.get("MOORAGE_PEER_VERSION") else 2
    with ControlPlane() as plane:
        volcano.SCHEDULER.install_crds(plane)
        cases = (random_case(plugin, seed) for seed in SEEDS[:count] for plugin in PLUGINS)
        found = {case.name: play(Cluster(plane), case) for case in cases}
        contests = (contest(plugin, seed) for seed in CONTESTS[:count] for plugin in PLUGINS[bool(count) : 2])
        found |= {case.name: play_contest(Cluster(plane), case) for case in contests}
    RECORDER.record(found)
    for name, recorded in ((name, RECORDER.recorded()[name]) for name in found):
        if "proportion" in name:
            # A share of 2 comes out as 1.9999 in some runs, which then start a pod less.
            assert found[name].get("deserved") == recorded.get("deserved")
        else:
            assert found[name] == recorded
