"""KubeFed's and Clusternet's objects on a hub."""

from moorage.api.documents import Document
from tests.fleet.control.simulation import Fleet, merged
from tests.support.builders import deployment, document, namespace
from tests.support.foreign import federated, kubefed_cluster, managed_cluster, preference, subscription

WEB = deployment("web", 2, "1")
EVERYWHERE = {"a": 2, "b": 2, "c": 2}


def delete(fleet, obj):
    fleet.hub.put(
        merged(fleet.hub.objects[Document(obj).ref], {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
    )


def after(fleet, *objects):
    fleet.put(*objects)
    return fleet.run(12).replicas()


def test_a_federated_object_is_placed_edited_and_deleted():
    overrides = [{"clusterName": "b", "clusterOverrides": [{"path": "/spec/replicas", "value": 5}]}]
    settings = federated(document("v1", "ConfigMap", "settings", "default", data={"a": "b"}), "c")
    fleet = Fleet(settings)

    assert after(fleet, federated(WEB, "a", "b")) == {"a": 2, "b": 2}
    assert fleet.having("settings", "ConfigMap") == {"c"}
    assert after(fleet, federated(WEB, "b", "c", overrides=overrides)) == {"b": 5, "c": 2}
    assert after(fleet, federated(WEB, placement={"clusters": []})) == {}
    assert after(fleet, federated(WEB)) == EVERYWHERE
    delete(fleet, federated(WEB))
    delete(fleet, settings)
    assert (after(fleet), fleet.status(), fleet.having("settings", "ConfigMap")) == ({}, None, set())


def test_shares_follow_a_preference_and_a_federated_namespace():
    fleet = Fleet(federated(WEB), preference("web", 9, a=2, b=1))

    assert after(fleet) == {"a": 6, "b": 3}
    assert after(fleet, preference("web", 8, a=1, b=3)) == {"a": 2, "b": 6}
    assert after(fleet, preference("web", "many")) == {"a": 2, "b": 6}
    assert "spec.totalReplicas" in fleet.status()["message"]
    delete(fleet, preference("web", 8))
    assert after(fleet) == EVERYWHERE
    assert after(fleet, federated(namespace("default"), "c")) == {"c": 2}


def test_a_restart_and_a_broken_edit_change_nothing():
    fleet = Fleet(federated(WEB), preference("web", 9, a=2, b=1)).run(12)
    fleet.written.clear()
    fleet.restart()
    assert (after(fleet), [each for each in fleet.written if each.cluster]) == ({"a": 6, "b": 3}, [])

    fleet.put(federated(merged(WEB, {"spec": {"replicas": "two"}})))
    fleet.restart()
    assert (after(fleet), fleet.status()["reason"]) == ({"a": 6, "b": 3}, "Held")


def test_members_have_the_labels_and_health_of_whatever_describes_them():
    unready = kubefed_cluster("c", tier="edge") | {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    fleet = Fleet(kubefed_cluster("a", tier="edge"), managed_cluster("b", tier="edge"), unready)

    assert after(fleet, federated(WEB, placement={"clusterSelector": {"matchLabels": {"tier": "edge"}}})) == {
        "a": 2,
        "b": 2,
    }
    own = merged(document("moorage.dev/v1alpha1", "Cluster", "a", spec={}), {"metadata": {"labels": {"tier": "core"}}})
    assert after(fleet, own) == {"b": 2}
    delete(fleet, own)
    delete(fleet, managed_cluster("b"))
    assert after(fleet) == {"a": 2}


def test_a_subscription_reaches_into_another_namespace():
    role = document("rbac.authorization.k8s.io/v1", "ClusterRole", "reader")
    fleet = Fleet(WEB, managed_cluster("a", tier="edge"), managed_cluster("b", tier="core"))

    assert after(fleet, subscription("elsewhere", WEB, role, tier="edge")) == {"a": 2}
    assert after(fleet, subscription("elsewhere", WEB, tier="core")) == {"b": 2}
    [warning] = [each.text for each in fleet.notes if each.is_warning]
    assert "ClusterRole reader is cluster-scoped" in warning
    delete(fleet, subscription("elsewhere"))
    assert (after(fleet), fleet.status()["reason"]) == ({"b": 2}, "Held")
    delete(fleet, WEB)
    assert after(fleet) == {}


def test_a_preference_without_its_target_is_reported():
    [note] = Fleet(preference("web", 9)).run(12).notes
    assert note.text.endswith("its target FederatedDeployment default/web is not on the hub")
