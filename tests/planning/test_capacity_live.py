"""What `moorage capacity` counts on a live cluster is what kube-scheduler then binds."""

import pytest

import moorage
from moorage.config.settings import load_settings
from moorage.planning.capacity import headroom, workload_to_count
from moorage.planning.plan import Question, answer
from tests.support import upstream
from tests.support.builders import ZONE, deployment, node, pod, repelled_by, spread, term

pytestmark = pytest.mark.cluster

SHAPES = {
    "plain": {},
    "apart": {"affinity": repelled_by(term("apart"))},
    "zones": {"affinity": repelled_by(term("zones", ZONE))},
    "spread": {"topologySpreadConstraints": [spread("spread")]},
    "port": {"host_port": 8080},
}


def test_kube_scheduler_binds_as_many_as_were_counted_and_refuses_the_next_for_the_same_reason(cluster):
    objects = []
    for app, rule in SHAPES.items():
        # Each shape has nodes of its own, so that one scheduler serves all.
        pool = {"pool": app}
        sizes = [(4, "16Gi", "a"), (4, "3Gi", "a"), (2, "16Gi", "b"), (1, "512Mi", "b")]
        objects += (
            node(f"{app}-{n}", cpu, memory, zone=zone, labels=pool) for n, (cpu, memory, zone) in enumerate(sizes)
        )
        objects += [
            pod(f"{app}-other", 1, nodeName=f"{app}-0"),
            deployment(app, 0, 1, "1Gi", nodeSelector=pool, **rule),
        ]
    upstream.populate(cluster, objects)
    counts = {}

    with upstream.judging(cluster) as scheduler:
        for app, rule in SHAPES.items():
            source = moorage.load(live=True, kubeconfig=cluster.plane.kubeconfig)
            outcome = answer(Question(source, *load_settings(None, None, (), None)))
            predicted = headroom(outcome, workload_to_count(source, f"deploy/{app}"))
            replicas = [
                pod(f"{app}-{n}", 1, "1Gi", labels={"app": app}, nodeSelector={"pool": app}, **rule)
                for n in range(predicted.more + 1)
            ]
            *fitting, extra = upstream.populate(cluster, replicas)

            assert [scheduler.place(each).message for each in fitting] == [None] * predicted.more
            assert scheduler.judge(extra).message.startswith(predicted.message)
            counts[app] = predicted.more

    assert counts == {"plain": 8, "apart": 3, "zones": 2, "spread": 5, "port": 3}
