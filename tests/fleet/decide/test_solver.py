"""Programmes with so many variables that the solver sets most aside, against dynamic programming."""

from random import Random

import pytest

from moorage.state.solver import IntegerModel
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(10))
def test_no_variable_that_a_best_solution_needs_is_set_aside(seed):
    rng, model = Random(seed), IntegerModel()
    sizes = [rng.randint(5, 30) for _ in range(40)]
    items = [(size, rng.randint(1, 2), size * 2 + rng.randint(0, 12), rng.randint(1, 9)) for size in sizes]
    total = rng.randint(60, 200)
    counts = [model.variable(0, most, whole=True) for _, most, _, _ in items]
    model.require(dict(zip(counts, sizes, strict=True)), total, total)

    best = {0: (0, 0)}
    for size, most, price, rank in items:
        for _ in range(most):
            for filled, (paid, ranked) in list(best.items()):
                if filled + size <= total:
                    option = paid + price, ranked + rank
                    best[filled + size] = min(option, best.get(filled + size, option))

    goals = [{count: item[column] for count, item in zip(counts, items, strict=True)} for column in (2, 3)]
    assert [model.minimize(goal).objective for goal in goals] == pytest.approx(best[total])
