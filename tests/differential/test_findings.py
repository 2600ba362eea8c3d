"""What `test_changes.py` has found, each reduced to a small input. The answers are the real control plane's."""

import pytest

from tests.simulation.test_drain import plan
from tests.simulation.test_rollouts import dumped, nodes, web
from tests.support.builders import with_spec


@pytest.mark.parametrize("is_stuck", [False, True])
def test_an_ordered_set_does_not_grow_while_a_lost_pod_is_not_back(is_stuck):
    manifest = web("StatefulSet", replicas=2)
    pod = manifest["spec"]["template"]["spec"]
    if is_stuck:
        pod["tolerations"] = [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}]
    pod["containers"][0]["resources"] = {"requests": {"cpu": "3"}}
    objects = *nodes(2 + is_stuck), *dumped(manifest, [0, 1]), with_spec(manifest, replicas=3)

    [third] = [each for each in plan(*objects, lose=["n0"]).pods if each.name == "web-2"]

    assert third.node is None
    assert "not created until web-0 runs" in third.message
