"""The clusters that the pages are tested and photographed with."""

import random

from tests.support.builders import GPU, deployment, node, running, with_metadata
from tests.support.gang_builders import RACK, lws


def replica(name, home, cpu="1", **keywords):
    """A running pod whose controller is not in the input, and replaces it."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "set", "controller": True}
    return with_metadata(running(name, home, cpu, **keywords), ownerReferences=[owner])


def six_nodes():
    """One group of the model fits a rack, the other fits nowhere, and neither does the report."""
    places = [("a", "r1"), ("a", "r1"), ("a", "r2"), ("a", "r2"), ("b", "r3"), ("b", "r3")]
    nodes = [
        node(f"gpu-{number}", 32, "128Gi", zone=f"eu-west-1{zone}", labels={RACK: rack}, resources={GPU: 8})
        for number, (zone, rack) in enumerate(places, 1)
    ]
    busy = [
        running("notebook", "gpu-3", "6", memory="24Gi", resources={GPU: 1}),
        running("embedder", "gpu-4", "12", memory="48Gi", resources={GPU: 4}),
        running("fine-tune", "gpu-5", "20", memory="96Gi", resources={GPU: 6}),
    ]
    return [*nodes, *busy, lws(2, 2, name="llm"), deployment("web", 8, "2", "4Gi"), deployment("report", 2, "40")]


def many_nodes(count=5000, pods=50_000):
    """Names and labels are as long as a cloud's."""
    chance = random.Random(0)
    usual = {f"cloud.example.com/setting-{number}": f"value-{number}" for number in range(20)}
    names = [f"ip-10-{number // 250}-{number % 250}-17.eu-west-1.compute.internal" for number in range(count)]
    nodes = [
        node(name, 64, "256Gi", zone=f"zone-{number // 1000}", labels=usual | {RACK: f"r{number // 40}"})
        for number, name in enumerate(names)
    ]
    busyness = [chance.random() + 0.2 for _ in range(count // 40 + 1)]
    homes = chance.choices(names, [busyness[number // 40] for number in range(count)], k=pods)
    placed = [
        replica(f"service-{number % 900}-7d9f8b6c5d-{number:05x}", home, "3", namespace=f"team-{number % 30}")
        for number, home in enumerate(homes)
    ]
    return [*nodes, *placed, *(deployment(f"new-{n}", 5, n + 1) for n in range(20)), deployment("huge", 3, "100")]
