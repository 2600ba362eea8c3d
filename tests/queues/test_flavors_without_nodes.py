"""The reason names a flavor whose labels are on no node."""

import pytest

import moorage
from tests.properties import queue_objects as q
from tests.queues.test_added_containers import GPU, MARK, cluster, pytorch_job, template
from tests.support import builders as b

UNMATCHED = "but no node has the nodeLabels of flavor any (gpu=h100, pool=a)"


@pytest.mark.parametrize("work", [b.pod("w", resources={GPU: "2"}, labels=MARK), pytorch_job(template({GPU: 2}))])
@pytest.mark.parametrize(("model", "expected"), [("a100", UNMATCHED), ("h100", "until nodes have room")])
def test_work_that_finds_no_node_in_its_flavor(work, model, expected):
    node = b.node("n0", labels={"gpu": model, "pool": "a"}, resources={GPU: "1"})
    flavor = q.flavor("any", {"gpu": "h100", "pool": "a"})

    plan = moorage.plan(moorage.load(objects=[node, flavor, *cluster({GPU: 8})[2:], work]))

    assert expected in plan.pods[0].message
