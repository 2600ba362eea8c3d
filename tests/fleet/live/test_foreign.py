"""KubeFed's and Clusternet's CRDs come to a hub whose controller runs, with only the printed rights."""

import pytest

from tests.support import crds
from tests.support.foreign import (
    PREFERENCE,
    SUBSCRIPTION,
    TYPES,
    federated,
    kubefed_cluster,
    managed_cluster,
    preference,
    subscription,
)
from tests.support.live_fleet import ON_ONE_WORKER, PLACEMENT, container, deployment, patiently, wait_for

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]
WRAPPER = f"{TYPES}/FederatedDeployment"


def test_kubefeds_objects_are_placed_edited_and_deleted(app):
    crds.install_crds(app.hub, *crds.KUBEFED)
    web = app.own(deployment("web", 1))
    app.create(kubefed_cluster("asia", tier="edge"), preference("web", 3, eu=2, us=1))
    app.create(federated(web, placement={"clusterSelector": {"matchLabels": {"tier": "edge"}}}))
    app.wait_running("web", {"eu": 2, "us": 1})
    assert [each.partition(":")[0] for each in app.events("Placed")] == ["none -> eu=2 us=1"]

    app.delete("web", "/".join(PREFERENCE))
    app.wait_running("web", {"asia": 1})
    container(web)["image"] = "web:2"
    app.patch("web", {"spec": {"template": {"spec": web["spec"]}}}, WRAPPER)
    wait_for(lambda: container(app.copies("web")["asia"])["image"], "web:2")

    app.delete("web", WRAPPER)
    app.delete("asia", "core.kubefed.io/v1beta1/KubeFedCluster")
    wait_for(lambda: (app.copies("web"), app.hub.list(PLACEMENT, app.namespace)), ({}, []))
    assert app.events("NotHonoured") == []


def test_a_subscription_places_its_feeds_from_another_namespace(app, fleet):
    crds.install_crds(app.hub, *crds.CLUSTERNET)
    web, other = app.own(deployment("web", 2)), fleet.app()
    app.create(web)
    other.create(managed_cluster("eu", zone="near"), managed_cluster("us", zone="far"))
    other.create(subscription(other.namespace, web, zone="near"))
    app.wait_running("web", {"eu": 2})

    subscribers = [{"clusterAffinity": {"matchLabels": {"zone": each}}, "weight": 1} for each in ("near", "far")]
    dividing = {"subscribers": subscribers, "schedulingStrategy": "Dividing", "dividingScheduling": {"type": "Static"}}
    other.patch("app", {"spec": dividing}, "/".join(SUBSCRIPTION))
    app.wait_running("web", {"eu": 1, "us": 1})

    other.delete("app", "/".join(SUBSCRIPTION))
    app.wait_reason("web", "Held")
    for name in ("eu", "us"):
        other.delete(name, "clusters.clusternet.io/v1beta1/ManagedCluster")
    assert other.events("NotHonoured") + other.events("Unmatched") == []


def test_uninstalling_kubefed_leaves_the_copies_to_another_policy(app):
    crds.install_crds(app.hub, *crds.KUBEFED)
    app.create(federated(app.own(deployment("web", 1)), "eu"))
    app.wait_running("web", {"eu": 1})

    app.hub.plane.kubectl("delete", "crd", crds.KUBEFED[0])
    patiently(lambda: "the hub has not listed" in app.status("web").get("message", ""), "the Placement to be held")

    assert (app.counts("web"), app.status("web")["shares"]) == ({"eu": 1}, "eu=1")
    app.place(deployment("web", 2), clusters={"names": ["eu"]})
    app.wait_running("web", {"eu": 2})
