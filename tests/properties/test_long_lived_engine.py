"""However an engine came to its state, it knows what a count from scratch would tell it."""

from collections import Counter

import numpy as np
import pytest

from moorage.state.census import Selection
from tests.properties.churn import Churn, shrink_caches
from tests.support import builders as b
from tests.support.seeds import seeds


@pytest.fixture(params=seeds(30))
def churn(request, monkeypatch):
    if request.param % 3 == 0:
        shrink_caches(monkeypatch)
    return Churn(request.param)


def moments(churn, count, changes):
    for _ in range(count):
        for _ in range(churn.rng.randint(1, changes)):
            churn.change()
        churn.settle()
        yield


def test_columns_and_tallies_equal_a_recount(churn):
    cluster = churn.cluster
    for _ in moments(churn, 25, 6):
        names = cluster.nodes.names
        assert sorted(names) == sorted(each["metadata"]["name"] for each in churn.of_kind("Node"))
        placed = [pod for pod in map(churn.record, churn.of_kind("Pod")) if pod.node in names]
        assert all(names[pod.row] == pod.node for pod in placed)
        check_resources(cluster, placed)
        check_tallies(cluster, placed)
        check_attachments(churn, placed)
        columns = cluster.placed.below(10, np.ones(len(names), bool), ["cpu"])
        assert sorted(zip(*columns[:3], columns.requests["cpu"], strict=True)) == sorted(
            (pod.row, pod.priority, pod.started, pod.traits.demand.requests.get("cpu", 0))
            for pod in placed
            if pod.priority < 10
        )
        assert cluster.placed.count_by_priority == Counter(pod.priority for pod in placed)


def check_resources(cluster, placed):
    for row, node in enumerate(cluster.nodes.records):
        demands = [pod.traits.demand for pod in placed if pod.node == node.name]
        for name in {*cluster.resources.columns, *node.allocatable}:
            columns, has = cluster.resources.of(name), node.allocatable.get(name, 0)
            asked = sum(each.requests.get(name, 0) for each in demands)
            found = [int(column[row]) for column in (columns.allocatable, columns.requested, columns.free)]
            assert found == [has, asked, has - asked]
            padded = sum(amount for each in demands for resource, _, amount in each.charges if resource == name)
            assert int(columns.padded_free[row]) == has - padded


def check_tallies(cluster, placed):
    census = cluster.census
    for (counted, partition), tally in census._tallies.items():
        expected = [0] * (partition.size + 1)
        for pod in placed:
            if isinstance(counted, Selection):
                weight = census.selects(counted, pod.label_group)
            else:
                weights = dict(each if not isinstance(each[0], str) else (each, 1) for each in counted)
                weight = sum(weights.get(crowd, weights.get(crowd.key, 0)) for crowd in pod.crowds)
            expected[partition.ids[pod.row]] += weight
        assert tally.counts.tolist() == [*expected[:-1], 0]


def check_attachments(churn, placed):
    cluster = churn.cluster
    spare = cluster.attachments.spare(b.DRIVER)
    for row, name in enumerate(cluster.nodes.names):
        volumes = {each for pod in placed if pod.node == name for each in cluster.attachments.volumes_of(pod)}
        handles = {each.handle for each in volumes if each.driver == b.DRIVER}
        for each in churn.of_kind("VolumeAttachment"):
            volume = each["spec"]["source"]["persistentVolumeName"]
            if each["spec"]["nodeName"] == name and ("PersistentVolume", "", volume) in churn.objects:
                handles.add(volume)
        csi_node = churn.objects.get(("CSINode", "", name))
        limit = csi_node["spec"]["drivers"][0]["allocatable"]["count"] if csi_node else np.inf
        assert (np.inf if spare is None else spare[row]) == limit - len(handles)


def test_nothing_is_left_when_everything_is_deleted(churn):
    for _ in moments(churn, 15, 8):
        pass
    churn.delete_everything()
    churn.settle()
    assert churn.engine.next_timer == np.inf
    assert not churn.leftovers()
