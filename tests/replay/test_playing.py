"""What happens to jobs over time."""

from collections import Counter
from itertools import count
from random import Random

import pytest

from moorage import Eviction, InputError, Plugin
from tests.support.builders import document, node, running, taint
from tests.support.gang_builders import racks
from tests.support.questions import configuration_file
from tests.support.seeds import seeds

GPU = "nvidia.com/gpu"
HEAD = "name,submit,duration,gpus,queue,priority,tier\n"


def spans(result):
    return {job.name: [(each.start, each.end) for each in job.attempts] for job in result.runs[0].jobs}


def test_a_job_starts_the_moment_that_room_is_free(play):
    result = play(f"{HEAD}a,0,100,16\nb,10,50,8\nc,20,0,8\nd,1000,5,1")

    assert spans(result) == {"a": [(0, 100)], "b": [(100, 150)], "c": [(100, 100)], "d": [(1000, 1005)]}
    summary = result.runs[0].summary
    assert (summary.waits.mean, summary.waits.median, summary.waits.p95, summary.waits.worst) == (42.5, 40, 90, 90)
    assert summary.utilisation == {"gpus": (16 * 100 + 8 * 50 + 5) / (16 * 1005)}
    assert {size: each.mean for size, each in summary.waits_by_size.items()} == {
        "1 GPU": 0,
        "8-15 GPUs": 85,
        "16-31 GPUs": 0,
    }
    assert summary.tiers == {1: 1}


def test_a_job_that_loses_a_pod_starts_again_from_the_beginning(play):
    result = play(f"{HEAD}low,0,7200,16\nhigh,1800,600,1,,10")

    assert spans(result) == {"low": [(0, 1800), (2400, 9600)], "high": [(1800, 2400)]}
    summary = result.runs[0].summary
    assert (summary.evictions, summary.gpu_hours_lost, summary.waits.worst) == (1, 8, 2400)


def test_the_latest_to_start_is_the_victim(play):
    assert spans(play(f"{HEAD}late,5,100,8\nearly,0,100,8\nhigh,10,10,8,,1"))["early"] == [(0, 100)]


@pytest.mark.parametrize(
    ("columns", "cells", "pods"),
    [("gpus", "8", 1), ("gpus", "12", 2), ("gpus", "9", 3), ("gpus,pods", "4,4", 4), ("memory", "40Gi", 3)],
)
def test_a_job_has_as_few_equal_pods_as_the_largest_node_allows(play, columns, cells, pods):
    nodes = [node(f"n{i}", resources={GPU: "8" if i else "2"}) for i in range(4)]

    (job,) = play(f"name,submit,duration,{columns}\na,0,1,{cells}", *nodes).runs[0].jobs

    assert len(job.attempts[0].nodes) == pods


@pytest.mark.parametrize("gpu", ["amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe"])
def test_gpu_jobs_tolerate_the_taint_of_gpu_nodes(play, gpu):
    tainted = node("n", resources={gpu: "8"}, taints=[taint(gpu)])

    assert spans(play(f"{HEAD}gpu,0,1,8\nplain,0,1,0", tainted)) == {"gpu": [(0, 1)], "plain": []}


def test_the_clusters_own_pods_keep_their_room(play):
    result = play(
        f"{HEAD}a,0,10,4\nb,0,10,4", node("n", resources={GPU: "8"}), running("own", "n", resources={GPU: "4"})
    )

    assert spans(result) == {"a": [(0, 10)], "b": [(10, 20)]}
    assert result.runs[0].summary.utilisation == {"gpus": 1}
    assert "hold 4 GPUs" in result.warnings[0]


@pytest.mark.parametrize("impossible", ["64", "24,,,1", "8000000000", "16,,,example.com/row"])
def test_a_job_that_can_never_fit_is_reported_and_blocks_nothing(play, impossible):
    result = play(f"{HEAD}first,0,900,8\nnever,1,10,{impossible}\nnext,800,10,16", *racks({"a/r1": 2, "a/r2": 2}))

    assert spans(result) == {"first": [(0, 900)], "never": [], "next": [(800, 810)]}
    assert [bool(job.message) for job in result.runs[0].jobs] == [False, True, False]
    assert result.runs[0].summary.unfinished == 1


def test_centuries_of_waiting_take_no_longer(play):
    assert spans(play(f"{HEAD}a,0,9000000000,16\nb,1,1,16\nc,2,1,1"))["b"][0][0] >= 9_000_000_000


def test_a_resource_quota_makes_jobs_wait(play):
    quota = document("v1", "ResourceQuota", "q", "default", spec={"hard": {f"requests.{GPU}": "8"}})

    result = play(f"{HEAD}a,0,10,8\nb,1,10,8\nc,2,10,16", *racks({"a/r": 2}), quota)

    assert spans(result) == {"a": [(0, 10)], "b": [(10, 20)], "c": []}
    assert "exceeded quota" in result.runs[0].jobs[2].message


def test_jobs_that_evict_each_other_for_ever_are_given_up(play, tmp_path):
    arrivals = count()

    class Bully(Plugin):
        def queue_sort(self, pod):
            return (next(arrivals),)

        def post_filter(self, pod, nodes):
            return Eviction("n", victims) if (victims := nodes.pods("n")) else None

    profile = {
        "plugins": {
            "queueSort": {"enabled": [{"name": "Bully"}], "disabled": [{"name": "*"}]},
            "postFilter": {"enabled": [{"name": "Bully"}]},
        }
    }

    result = play(
        f"{HEAD}a,0,10,8\nb,1,10,8",
        node("n", resources={GPU: "8"}),
        plugins=[Bully],
        config=configuration_file(tmp_path, profile),
    )

    assert sorted(job.message or "" for job in result.runs[0].jobs) == [
        "",
        "it was evicted 100 times while no job came or finished",
    ]


def test_an_unknown_priority_class_is_refused_with_its_line(play):
    with pytest.raises(InputError, match=r"jobs\.csv: line 3: priority: .* 'gold'"):
        play(f"{HEAD}a,0,1,1\nb,0,1,1,,gold")


def random_trace(rng):
    sizes = [(rng.choice([1, 2, 4, 8, 16, 24]), rng.randrange(3000)) for _ in range(40)]
    return [
        (f"j{i}", 60 * i, time, gpus, rng.choice([0, 0, 0, 5]), rng.randrange(1, 4000))
        for i, (gpus, time) in enumerate(sizes)
    ]


def played(play, rows, preset):
    text = "name,submit,duration,gpus,priority,estimate,tier\n" + "\n".join(
        f"{','.join(map(str, row))},1" for row in rows
    )
    return play(text, *racks({"a/r1": 3, "a/r2": 3}), preset=preset).runs[0].jobs


@pytest.mark.parametrize("preset", ["default", "batch"])
@pytest.mark.parametrize("seed", seeds(2))
def test_every_job_runs_whole_and_no_node_is_overfilled(play, seed, preset):
    rows, changes, used = random_trace(Random(seed)), [], Counter()

    for (_, submit, duration, gpus, *_), job in zip(rows, played(play, rows, preset), strict=True):
        assert [each.evicted for each in job.attempts] == [True] * (len(job.attempts) - 1) + [False]
        assert job.attempts[-1].end - job.attempts[-1].start == duration
        for each in job.attempts:
            assert each.start >= submit
            assert each.tier in (None, 1)
            share = gpus // len(each.nodes)
            changes += [
                change for name in each.nodes for change in ((each.start, share, name), (each.end, -share, name))
            ]
    for _, amount, name in sorted(changes):
        used[name] += amount
        assert used[name] <= 8


@pytest.mark.parametrize("seed", seeds(2))
def test_a_duration_changes_nothing_until_the_job_ends(play, seed):
    rows = random_trace(Random(seed))
    longer = [
        (name, submit, duration if i < 12 else duration + 700, *rest)
        for i, (name, submit, duration, *rest) in enumerate(rows)
    ]

    before, after = played(play, rows, "batch"), played(play, longer, "batch")

    known = min(job.attempts[-1].end for job in before[12:])
    starts = [
        [(job.name, each.start, each.nodes) for job in jobs for each in job.attempts if each.start < known]
        for jobs in (before, after)
    ]
    assert starts[0] == starts[1] != []
