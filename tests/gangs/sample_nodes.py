"""Prints nodes that suit the sample manifests of LeaderWorkerSet, Volcano and Kueue. CI plans those on them."""

import json

from tests.support.builders import GPU, node
from tests.support.gang_builders import RACK


def sample_node(number):
    """Volcano's HyperNodes name the first eight, which are small enough to make its partitions spread."""
    rack, zone = f"rack-{number // 2}", f"zone-{number // 4}"
    labels = {
        RACK: rack,
        "cloud.google.com/gke-nodepool": zone,
        "cloud.provider.com/node-group": "tas-group",
        "cloud.provider.com/topology-block": zone,
        "cloud.provider.com/topology-rack": rack,
    }
    if number < 8:
        return node(f"node-{number}", 8, zone=zone, labels=labels)
    resources = {GPU: 8, "ephemeral-storage": "2Ti"}
    return node(f"node-{number}", 208, "1800Gi", zone=zone, labels=labels, resources=resources)


if __name__ == "__main__":
    print(json.dumps([sample_node(number) for number in range(12)]))
