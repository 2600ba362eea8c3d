"""The objects that `--out` adds for each mesh. eu and us serve, and ap only calls."""

import pytest

from tests.support.builders import deployment, document, service, with_metadata, with_spec
from tests.support.fleet_output import REGIONS, placement, plan_into, written

WEB = deployment("web", 6, "1", namespace="shop")
WEB["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": 8080}]
SERVICE = with_metadata(service("web", {"app": "web"}, namespace="shop"), labels={"a": "b"}, annotations={"c": "d"})
CANARY = with_metadata(with_spec(WEB, replicas=2), name="canary")


def meshed(folder, mesh, *others, service=SERVICE, **policy):
    return written(folder, [WEB, service, *others, placement(WEB, mesh=mesh, **policy)])


def traffic_policy(objects):
    return objects["DestinationRule/web"]["spec"]["trafficPolicy"]


def locality_setting(objects):
    return traffic_policy(objects)["loadBalancer"]["localityLbSetting"]


def localities(objects):
    return {each["from"]: each["to"] for each in locality_setting(objects)["distribute"]}


def test_submariner_exports_the_service_where_it_has_pods(tmp_path):
    out = meshed(tmp_path, "Submariner")
    assert out["us"]["ServiceExport/web"] == document("multicluster.x-k8s.io/v1alpha1", "ServiceExport", "web", "shop")
    assert out["us"]["Service/web"] == SERVICE
    assert set(out["ap"]) == {"Namespace/shop"}


def test_cilium_makes_the_service_global_and_a_caller_shares_nothing(tmp_path):
    out, marks = meshed(tmp_path, "Cilium"), {"c": "d", "service.cilium.io/global": "true"}
    assert out["eu"]["Service/web"] == with_metadata(SERVICE, annotations=marks)
    assert out["ap"]["Service/web"] == with_metadata(SERVICE, annotations=marks | {"service.cilium.io/shared": "false"})


def test_a_cluster_that_the_policy_rules_out_gets_nothing(tmp_path):
    assert meshed(tmp_path, "Cilium", clusters={"exclude": ["ap"]})["ap"] == {}


@pytest.mark.parametrize(
    ("own", "value"), [({"a": "b"}, "true"), ({"mirror.linkerd.io/exported": "remote-discovery"}, "remote-discovery")]
)
def test_linkerd_labels_the_service_unless_the_user_did(tmp_path, own, value):
    out = meshed(tmp_path, "Linkerd", service=with_metadata(SERVICE, labels=own))
    marks = {"mirror.linkerd.io/exported": value, "mirror.linkerd.io/federated": "member"}
    assert out["eu"]["Service/web"] == with_metadata(SERVICE, labels=own | marks)
    assert set(out["ap"]) == {"Namespace/shop"}


def test_skupper_connects_each_tcp_port_to_the_container_and_listens_everywhere(tmp_path):
    ports = [{"port": 80, "targetPort": "http"}, {"port": 53, "protocol": "UDP"}]
    out = meshed(tmp_path, "Skupper", service=with_spec(SERVICE, ports=ports))
    assert out["us"]["Connector/web-80"]["spec"] == {"routingKey": "web.shop.80", "selector": "app=web", "port": 8080}
    assert out["ap"]["Listener/web-80"]["spec"] == {"routingKey": "web.shop.80", "host": "web-fleet", "port": 80}
    assert out["us"]["Listener/web-80"] == out["ap"]["Listener/web-80"]
    assert set(out["ap"]) == {"Namespace/shop", "Listener/web-80"}


def test_istio_follows_the_shares_when_there_is_no_demand(tmp_path):
    out = meshed(tmp_path, "Istio")
    assert localities(out["ap"]) == {f"{each}/*": {"eu-west/*": 67, "us-east/*": 33} for each in REGIONS.values()}
    assert out["ap"]["DestinationRule/web"]["spec"]["host"] == "web.shop.svc.cluster.local"
    assert out["ap"]["Service/web"] == SERVICE


def test_istio_follows_the_plans_routing(tmp_path):
    clusters = [
        document(
            "moorage.dev/v1alpha1",
            "Cluster",
            name,
            spec={"latencyMs": dict(zip(("eu-west", "us-east"), ms, strict=True))},
        )
        for name, ms in {"eu": (2, 80), "us": (80, 2), "ap": (150, 200)}.items()
    ]
    out = meshed(tmp_path, "Istio", *clusters, demand={"eu-west": 2, "us-east": 1})
    at_home = {"enabled": True, "failoverPriority": ["topology.kubernetes.io/region"]}
    assert locality_setting(out["eu"]) == locality_setting(out["us"]) == at_home
    assert localities(out["ap"]) == {
        "eu-west/*": {"eu-west/*": 99, "us-east/*": 1},
        "us-east/*": {"eu-west/*": 1, "us-east/*": 99},
        "ap-south/*": {"eu-west/*": 67, "us-east/*": 33},
    }


def test_istio_counts_every_workload_behind_the_service(tmp_path):
    out = meshed(tmp_path, "Istio", CANARY, placement(CANARY, name="canary", weights={"ap": 1}))
    assert localities(out["ap"])["eu-west/*"] == {"eu-west/*": 50, "us-east/*": 25, "ap-south/*": 25}


def test_the_users_destination_rule_keeps_its_other_fields(tmp_path):
    spec = {"host": "web", "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL"}, "outlierDetection": {"interval": "1s"}}}
    out = meshed(tmp_path, "Istio", document("networking.istio.io/v1", "DestinationRule", "web", "shop", spec=spec))
    assert localities(out["eu"])["eu-west/*"] == {"eu-west/*": 67, "us-east/*": 33}
    del out["eu"]["DestinationRule/web"]["spec"]["trafficPolicy"]["loadBalancer"]
    spec["trafficPolicy"]["outlierDetection"] |= {"maxEjectionPercent": 100, "minHealthPercent": 1}
    assert out["eu"]["DestinationRule/web"]["spec"] == spec


@pytest.mark.parametrize(("slo", "percent"), [({}, 20), ({"survive": {"by": "region", "fraction": 0.3}}, 100)])
def test_the_users_limit_on_ejection_holds_unless_a_loss_must_be_survived(tmp_path, slo, percent):
    own = {"outlierDetection": {"maxEjectionPercent": 20}}
    spec = {
        "trafficPolicy": own | {"portLevelSettings": [{"port": {"number": 80}} | own]},
        "subsets": [{"name": "v1", "trafficPolicy": {"loadBalancer": {"simple": "RANDOM"}}}],
    }
    rule = document("networking.istio.io/v1", "DestinationRule", "web", "shop", spec=spec)

    out = meshed(tmp_path, "Istio", rule, slo=slo)["eu"]

    top, subset = traffic_policy(out), out["DestinationRule/web"]["spec"]["subsets"][0]["trafficPolicy"]
    for each in (top, *top["portLevelSettings"], subset):
        assert each["outlierDetection"]["maxEjectionPercent"] == percent
        assert each["loadBalancer"]["localityLbSetting"] == locality_setting(out)
    assert subset["loadBalancer"]["simple"] == "RANDOM"


def test_a_mesh_without_a_service_is_warned_of(tmp_path):
    done = plan_into(tmp_path, [WEB, placement(WEB, mesh="Cilium")])
    assert done.returncode == 0
    assert "no Service in the input selects Deployment shop/web" in done.stderr


REFUSED = {
    "cluster us has none": ("Istio", [SERVICE]),
    "no container has a port named grpc": ("Skupper", [with_spec(SERVICE, ports=[{"port": 80, "targetPort": "grpc"}])]),
    "spec.ports[0]": ("Skupper", [with_spec(SERVICE, ports=[{"name": "http"}])]),
    "only one mesh": ("Cilium", [SERVICE, CANARY, placement(CANARY, name="canary", mesh="Linkerd")]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_mesh_that_cannot_be_set_up_is_an_error_and_writes_nothing(tmp_path, message):
    mesh, others = REFUSED[message]
    done = plan_into(tmp_path, [WEB, *others, placement(WEB, mesh=mesh)], regions={"eu": "eu-west", "us": None})
    assert done.returncode == 2
    assert message in done.stderr
    assert not (tmp_path / "out").exists()
