"""Gangs come, go, succeed and fail to bind, while everything else changes too."""

import pytest

from moorage.engine.units import Stage
from tests.properties.gang_churn import GangChurn
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(8))
def test_no_gang_is_bound_in_part_or_left_in_no_queue_and_nothing_leaks(seed):
    churn = GangChurn(seed)
    engine = churn.engine
    for _ in range(60):
        for _ in range(churn.rng.randint(1, 3)):
            churn.change()
        churn.now += 1.5
        churn.settle()
        for unit in engine._cache.gangs.by_gang.values():
            if unit.stage not in (Stage.PARKED, Stage.BACKOFF):
                assert all(pod.is_expected and pod.held_on in churn.cluster.nodes.row_of for pod in unit.pods)
    churn.delete_everything()
    churn.settle()
    assert engine.next_timer == float("inf")
    assert not churn.leftovers()


@pytest.mark.parametrize("seed", seeds(5))
def test_nothing_leaks_on_a_standby_that_never_decides(seed):
    churn = GangChurn(seed)
    for _ in range(150):
        churn.change()
    churn.delete_everything()
    assert not churn.leftovers()
