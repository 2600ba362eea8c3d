"""A replay under a configuration that allows moves."""

import json
from random import Random

import pytest

from moorage.report.playback import playback_report
from tests.engine import test_quota as q
from tests.support import builders as b
from tests.support.gang_builders import GPU, racks
from tests.support.seeds import seeds

# Each of the first two jobs is left alone on its node, and the gang needs two of the three.
FRAGMENTING = """name,submit,duration,gpus,pods,tier,queue
a,0,90000,4,1,,a
b,1,90000,4,1,,a
gang,100,1000,16,2,1,a
"""


@pytest.fixture
def allowing(tmp_path):
    def written(**args):
        profile = {"pluginConfig": [{"name": "Moves", "args": {"after": "10m", **args}}]}
        document = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        (tmp_path / "moves.json").write_text(json.dumps({**document, "profiles": [profile]}))
        return tmp_path / "moves.json"

    return written


@pytest.mark.parametrize("queues", [[], [q.ANY, *q.team("a", 24)]], ids=["without queues", "within a quota"])
def test_a_moved_job_starts_again_and_its_lost_work_is_reported(play, allowing, queues):
    cluster = *racks({"a/r": 3}), *queues
    assert play(FRAGMENTING, *cluster).runs[0].jobs[-1].wait > 80_000

    playback = play(FRAGMENTING, *cluster, config=allowing())

    summary, (a, b, gang) = playback.runs[0].summary, playback.runs[0].jobs
    assert gang.wait == pytest.approx(600, abs=1)
    lost, again = b.attempts
    assert (lost.moved, lost.evicted, again.moved) == (True, True, False)
    assert (again.start, again.end - again.start, again.nodes) == (lost.end, 90000, a.attempts[0].nodes)
    assert (summary.moves, summary.evictions) == (1, 1)
    assert summary.gpu_hours_lost_to_moves == summary.gpu_hours_lost == 4 * (lost.end - lost.start) / 3600
    assert any("GPU-hours lost to moves" in line.text for line in playback_report(playback))


@pytest.mark.parametrize("seed", seeds(1))
def test_moves_keep_to_their_rate_lose_no_job_and_overfill_no_node(play, allowing, seed):
    rng, rows = Random(seed), ["name,submit,duration,gpus,pods,tier"]
    for number in range(30):
        gpus = rng.choice([1, 2, 2, 4, 4, 4, 8, 16, 24])
        pods, duration = max(1, gpus // 8), rng.randint(600, 3000 if gpus > 4 else 30_000)
        rows.append(f"j{number},{number * 900},{duration},{gpus},{pods},{1 if pods > 1 else ''}")
    config = allowing(podsPerHour=4, lonePods=True, lossRatio=100)

    (run,) = play("\n".join(rows), *racks({"a/r": 3, "a/s": 2}), config=config).runs

    assert run.summary.moves or seed  # The first is known to call for some.
    assert not run.summary.unfinished
    moved = [(job, each, job.attempts[n + 1]) for job in run.jobs for n, each in enumerate(job.attempts) if each.moved]
    for _, lost, again in moved:
        assert again.start == lost.end
        assert not again.moved or again.end - again.start >= 3600
        assert sum(job.pods for job, other, _ in moved if lost.end <= other.end < lost.end + 3600) <= 4
    stays = [(node, job.gpus / job.pods, each) for job in run.jobs for each in job.attempts for node in each.nodes]
    for node, _, at in stays:
        assert sum(gpus for on, gpus, each in stays if on == node and each.start <= at.start < each.end) <= 8


def test_the_inputs_own_replicas_are_moved_too(play, allowing):
    service = b.deployment("web", 2, resources={GPU: "4"})

    (run,) = play(
        "name,submit,duration,gpus,pods\ngang,0,100,16,2", *racks({"a/r": 3}), service, config=allowing()
    ).runs

    assert run.jobs[0].wait == pytest.approx(600, abs=1)
