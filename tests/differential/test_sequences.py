"""A whole plan is one that kube-scheduler could have made, given its luck with ties."""

from random import Random

import pytest

import moorage
from moorage.simulation.claims import Claims
from moorage.simulation.kubelet import Kubelet
from tests.support import random_volumes, random_worlds
from tests.support.random_clusters import configuration
from tests.support.seeds import seeds
from tests.support.upstream import is_pending, placing, populate

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

WORLDS = {
    random_worlds.mixed: 2,
    random_worlds.replicas: 5,
    random_worlds.owned: 2,
    random_volumes.volumes: 3,
    random_volumes.scarce_volumes: 6,
}
CASES = {f"{world.__name__}-{seed}": world for world, usual in WORLDS.items() for seed in seeds(usual)}


@pytest.fixture(autouse=True)
def scheduler_alone(monkeypatch):
    """Nothing provisions or attaches volumes on this control plane, so neither may the plan."""
    monkeypatch.setattr(Claims, "is_any_chosen", lambda *_: False)
    monkeypatch.setattr(Kubelet, "obstacle", lambda *_, **__: "")


@pytest.mark.parametrize("case", CASES)
def test_each_placement_is_among_upstreams_best_and_the_rest_fit_nowhere(cluster, saved, case):
    rng = Random(f"sequence-{case}")
    dump, config = populate(cluster, CASES[case](rng)), configuration(rng)
    pending = {obj["metadata"]["name"]: obj for obj in dump if is_pending(obj)}

    plan = moorage.plan(moorage.load(objects=dump), config=saved(dump, config), seed=rng.randrange(100))

    assert sorted(pod.name for pod in plan.pods) == sorted(pending)
    with placing(cluster, config) as upstream:
        for pod in (pod for pod in plan.pods if pod.node):
            verdict = upstream.place(pending[pod.name], pod.node)
            totals = {node: sum(scores.values()) for node, scores in verdict.scores.items()}
            best = [node for node, total in totals.items() if total == max(totals.values())]
            assert pod.node in best, f"{pod.name} on {pod.node}: upstream says {verdict}"
        for pod in (pod for pod in plan.pods if not pod.node):
            verdict = upstream.judge(pending[pod.name])
            assert verdict.message, f"{pod.name} fits on {sorted(verdict.scores)}, yet: {pod.message}"
