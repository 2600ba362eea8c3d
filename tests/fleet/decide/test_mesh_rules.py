"""What each mesh's own source demands of its objects."""

import re

import pytest

from moorage import InputError
from moorage.api.kinds import group_of
from moorage.install.fleet import hub_objects, member_objects
from tests.support.builders import document, with_metadata, with_spec
from tests.support.fleet_output import placement
from tests.support.meshes import HOST, SERVICE, WEB, destination_rule, rendered

HEADLESS = with_spec(SERVICE, clusterIP="None")


def test_submariner_exports_a_plain_twin_of_a_service_of_another_type():
    ports = [{"port": 80, "nodePort": 30080}]
    out = rendered(mesh="Submariner", service=with_spec(SERVICE, type="LoadBalancer", ports=ports))["eu"]
    assert out["Service/web-fleet"]["spec"] == {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    assert [each for each in out if "Export" in each] == ["ServiceExport/web-fleet"]


def test_linkerd_federates_no_headless_service():
    labels = rendered(mesh="Linkerd", service=HEADLESS)["eu"]["Service/web"]["metadata"]["labels"]
    assert labels == {"mirror.linkerd.io/exported": "true"}


def test_istio_gets_one_rule_for_the_host_whatever_the_user_named_it():
    out = rendered(destination_rule("tls", trafficPolicy={"tls": {"mode": "SIMPLE"}}), mesh="Istio")["eu"]
    assert out["DestinationRule/tls"]["spec"]["trafficPolicy"].keys() == {"tls", "loadBalancer", "outlierDetection"}
    assert "DestinationRule/web" not in out


def test_istio_leaves_a_rule_of_the_same_name_for_another_host_alone():
    out = rendered(destination_rule(host="web.example.com"), mesh="Istio")["eu"]
    assert {name: each["spec"]["host"] for name, each in out.items() if "Rule" in name} == {
        "DestinationRule/web-fleet": HOST
    }


def test_skupper_gives_a_connector_with_a_host_no_selector():
    own = document("skupper.io/v2alpha1", "Connector", "web-80", "default", spec={"host": "web", "port": 80})
    spec = rendered(own, mesh="Skupper")["eu"]["Connector/web-80"]["spec"]
    assert spec == {"routingKey": "web.default.80", "host": "web", "port": 80}


def test_skupper_reaches_unready_pods_where_the_service_does():
    out = rendered(mesh="Skupper", service=with_spec(SERVICE, publishNotReadyAddresses=True))
    assert out["eu"]["Connector/web-80"]["spec"]["includeNotReadyPods"]


def test_skuppers_names_are_dns_labels_however_long_the_services():
    out = rendered(mesh="Skupper", service=with_metadata(SERVICE, name="w" * 63))["eu"]
    (listener,) = (each for each in out.values() if each["kind"] == "Listener")
    for name in (listener["metadata"]["name"], listener["spec"]["host"]):
        assert re.fullmatch("[a-z][a-z0-9-]{,61}[a-z0-9]", name)
        assert name != "w" * 63


def test_skupper_refuses_a_port_name_that_stands_for_two_numbers():
    other = with_metadata(with_spec(WEB, replicas=2), name="next")
    containers = [WEB["spec"]["template"]["spec"]["containers"][0] | {"ports": [{"name": "http", "containerPort": 90}]}]
    other = with_spec(other, template=WEB["spec"]["template"] | {"spec": {"containers": containers}})
    with pytest.raises(InputError, match="http is 90 and 8080"):
        rendered(other, placement(other, name="next"), mesh="Skupper")


@pytest.mark.parametrize("mesh", ["Submariner", "Istio", "Skupper", "GatewayAPI"])
def test_the_printed_rights_cover_what_is_rendered(mesh):
    steered = {"mirror": {"cluster": "us"}} if mesh in ("Istio", "GatewayAPI") else {}
    bodies = rendered(mesh=mesh, **steered)["us"].values()
    kinds = {(group_of(each["apiVersion"]), f"{each['kind'].lower()}s") for each in bodies}
    for objects, verb in ((hub_objects(), "watch"), (member_objects(), "patch"), (member_objects(), "delete")):
        rules = [rule for each in objects for rule in each.get("rules", ()) if verb in rule["verbs"]]
        assert kinds <= {(group, name) for rule in rules for group in rule["apiGroups"] for name in rule["resources"]}


LOCAL = with_metadata(document("v1", "Namespace", "default"), annotations={"clustermesh.cilium.io/global": "false"})
WARNED = {
    "UDP port 53": ("Skupper", with_spec(SERVICE, ports=[{"port": 53, "protocol": "UDP"}]), []),
    "is headless": ("Cilium", HEADLESS, []),
    "Cilium will not share": ("Cilium", SERVICE, [LOCAL]),
}


@pytest.mark.parametrize("text", WARNED)
def test_what_a_mesh_will_not_carry_is_warned_of_once(text):
    (mesh, service, others), warnings = WARNED[text], []
    rendered(*others, mesh=mesh, service=service, warnings=warnings)
    assert [text in each for each in warnings] == [True]
