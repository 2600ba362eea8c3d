"""Which of several equally good nodes a pod gets."""

from collections import Counter

import numpy as np
import pytest

from tests.engine.driver import Driver
from tests.support.builders import node, pod


def choices(names, pods, within=None):
    """Where each pod would go if it were the first."""
    driver = Driver(*map(node, names), *(pod(f"p{number}") for number in range(pods)))
    table, profile = driver.engine.cluster.nodes, driver.engine.profile_for("default-scheduler")
    mask = None if within is None else np.isin(table.names, within)
    records = [driver.record(f"p{number}") for number in range(pods)]
    return [table.names[profile.judge(each).choose(each, 0, mask)] for each in records]


def named(count):
    return [f"node-{number}" for number in range(count)]


@pytest.mark.parametrize("count", [2, 40, 2000])
def test_neither_the_order_of_the_nodes_nor_nodes_that_are_ruled_out_have_a_say(count):
    names = named(2 * count)
    assert choices(names[:count], 300) == choices(names[::-1], 300, within=names[:count])


@pytest.mark.parametrize("count", [2, 3, 8])
def test_a_few_nodes_get_like_shares(count):
    shares = Counter(choices(named(count), 300 * count))
    assert len(shares) == count
    assert min(shares.values()) > 200


def test_many_nodes_share_widely():
    assert len(set(choices(named(2000), 500))) > 375
