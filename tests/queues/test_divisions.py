"""How Volcano's `proportion` and KAI divide one resource."""

import random
from unittest.mock import Mock

import numpy as np
import pytest

from moorage.api.queues.model import QueueKey, QueueSpec
from moorage.queues.pooled.division import divide, pour
from moorage.queues.pooled.siblings import Siblings
from moorage.state.accounts import TreeMember
from tests.support.seeds import seeds

# The figures are those that KAI's tests of its division expect: the total, each queue's terms, and their shares.
QUEUE = {"quota": 2, "weight": 2, "wanted": 6, "priority": 0}
KAI = {
    "no more than it asks for": (3, [{"quota": 3, "weight": 0, "wanted": 2}], [2]),
    "its quota though the nodes lack it": (1, [{"quota": 3, "weight": 0, "wanted": 2}], [2]),
    "nothing above quota without weight": (7, [{"quota": 3, "weight": 0, "wanted": 5}], [3]),
    "a fraction that is left": (3.5, [{"quota": 3, "weight": 1, "wanted": 5}], [3.5]),
    "enough for all": (15, [{}, {}], [6, 6]),
    "the surplus by weight": (8, [{"weight": 1}, {"weight": 3}], [3, 5]),
    "up to a limit": (12, [{"wanted": 5}, {}], [5, 6]),
    "the last to the larger fraction": (11, [{"weight": 1, "wanted": 10}, {"weight": 4, "wanted": 10}], [3, 8]),
    "the last to the older": (11, [{}, {}], [6, 5]),
    "quota before priority": (4, [{"priority": 1}, {"priority": 2}], [2, 2]),
    "priority before weight": (6, [{"priority": 1, "weight": 100}, {"priority": 2, "weight": 1}], [2, 4]),
    "the last to a higher priority": (
        5,
        [{"priority": 2, "wanted": 5}, {"priority": 2, "wanted": 5}, {"priority": 1, "quota": 1, "wanted": 0}],
        [3, 2, 0],
    ),
    "unused quota goes to others": (
        10_000,
        [{"quota": 5000, "weight": 5000, "wanted": wanted} for wanted in (7000, 2000, 2000)],
        [6000, 2000, 2000],
    ),
}


@pytest.mark.parametrize(("total", "queues", "shares"), KAI.values(), ids=KAI)
def test_kai_divides_as_its_own_tests_expect(total, queues, shares):
    columns = (np.array([(QUEUE | each)[field] for each in queues], float) for field in QUEUE)
    assert divide(total, *columns).tolist() == shares


def poured_in_rounds(total, weights, wanted, guarantees):
    shares = np.zeros(len(weights))
    for _ in range(2000):
        left = max(0, total - shares.sum())
        shares = np.maximum(guarantees, np.minimum(wanted, shares + left * weights / weights.sum()))
    return shares


@pytest.mark.parametrize("seed", seeds(8))
def test_pouring_at_once_ends_where_the_rounds_do(seed):
    dice = random.Random(seed)
    queues = [(dice.randint(1, 5), dice.randint(0, 40), dice.choice((0, 0, 15))) for _ in range(dice.randint(1, 7))]
    total, columns = dice.randint(1, 120), np.array(queues, float).T
    assert pour(total, *columns) == pytest.approx(poured_in_rounds(total, *columns))


@pytest.mark.parametrize("project", ["volcano", "kai"])
@pytest.mark.parametrize("seed", seeds(4))
def test_shares_follow_demand_and_are_not_always_worked_out_again(project, seed):
    dice = random.Random(seed)
    parent, *children = (TreeMember(QueueSpec(QueueKey(project, "Queue", str(number)))) for number in range(7))
    for child in children:
        child.parent, child.path = parent, (child, parent)
    weights, floors, priorities = (
        np.array([dice.randint(*span) for _ in children], float) for span in ((1, 5), (0, 6), (0, 1))
    )

    def afresh(total, demands, have_work):
        if project == "kai":
            return divide(total, floors, weights, demands, priorities)
        return pour(total, weights * have_work, demands, floors * have_work)

    counted = Mock(side_effect=afresh)
    siblings = Siblings(parent, children, lambda _: counted)
    for _ in range(steps := 150):
        child = dice.choice(children)
        child.add_demand({"gpu": dice.randint(-min(4, child.demand["gpu"]), 5)}, 1)
        child.works = {"some": None} if child.demand["gpu"] else {}
        demands = np.array([each.demand["gpu"] for each in children], float)
        assert [siblings.share(each, "gpu", 40) for each in children] == pytest.approx(afresh(40, demands, demands > 0))
    assert counted.call_count < steps
