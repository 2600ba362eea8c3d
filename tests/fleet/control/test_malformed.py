"""No API server checks what a Bundle holds, and one tenant's slip must not stop the controller for all."""

import copy
import random

import pytest

from moorage.api.documents import maps_in
from moorage.fleet.control.events import Failed
from tests.fleet.control.simulation import Fleet, Server
from tests.support.builders import claim, document, service, with_metadata, with_spec, workload
from tests.support.seeds import seeds
from tests.support.small_fleets import API_VERSION, app, cluster, policy

LIMITS = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 5}
PATCH = {"overriders": {"plaintext": [{"path": "/spec/paused", "operator": "add", "value": False}]}}
OBJECTS = [
    app(3, volumes=[{"name": "s", "secret": {"secretName": "key"}}], serviceAccountName="web"),
    with_spec(workload("Job", "batch", 1, "1"), parallelism=2, completions=4) | {"apiVersion": "batch/v1"},
    service("web", {"app": "web"}),
    claim("data"),
    document("v1", "Secret", "key", stringData={"a": "b"}, data={"c": "ZA=="}),
    document("v1", "ServiceAccount", "web", secrets=[{"name": "key"}]),
    document("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=LIMITS),
    document("policy.karmada.io/v1alpha1", "OverridePolicy", "o", spec={"overrideRules": [PATCH]}),
    policy(mesh="Skupper"),
    policy("batch", "Job", "batch/v1"),
]
ODD_VALUES = [None, 5, -1, "text", "", [], [5], {}, {"a": 5}, True]


@pytest.mark.parametrize("seed", seeds(6))
def test_any_slip_in_a_bundle_stays_its_own(seed, monkeypatch):
    monkeypatch.setattr(Server, "run_controllers", lambda *_: None)
    monkeypatch.setattr(Fleet, "_perform", refusing_the_tenant(Fleet._perform))
    chance = random.Random(seed)
    fleet = Fleet(cluster("a"), policy(), cores={"a": 40})
    for _ in range(40):
        objects = [with_metadata(copy.deepcopy(each), namespace="tenant") for each in OBJECTS]
        fields = chance.choice([each for each in maps_in(objects) if each])
        fields[chance.choice(list(fields))] = chance.choice(ODD_VALUES)
        fleet.put(document(API_VERSION, "Bundle", "all", "tenant", spec={"objects": objects}))
        fleet.run(2)
    fleet.put(app(2))
    assert fleet.run(5).replicas() == {"a": 2}


def refusing_the_tenant(perform):
    """As a real member refuses what is malformed."""

    def refuse(fleet, link, write):
        is_refused = link.name and write.ref.namespace == "tenant"
        return Failed(write, "invalid") if is_refused else perform(fleet, link, write)

    return refuse
