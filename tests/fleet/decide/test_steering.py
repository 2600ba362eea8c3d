"""Weights and mirrors, for Istio and the Gateway API. eu, us and ap have 6, 3 and 1 replicas."""

from random import Random

import pytest

from moorage import InputError
from moorage.fleet.formats.traffic import Split
from tests.support.builders import deployment, service, with_metadata, with_spec
from tests.support.fleet_output import placement, written
from tests.support.meshes import (
    HOST,
    SERVICE,
    WEB,
    destination_rule,
    everywhere,
    http_route,
    rendered,
    to,
    virtual_service,
)
from tests.support.seeds import seeds

MIRROR = {"cluster": "us", "fraction": 0.25}
IMPORT = {"group": "multicluster.x-k8s.io", "kind": "ServiceImport"}
BACKEND = {"name": "web", "port": 80}


def fractions(mesh, out, caller):
    """Follows the caller's route to the pods that it ends at."""
    if mesh == "Istio":
        subsets = {each["name"]: each["labels"] for each in out[caller]["DestinationRule/web"]["spec"]["subsets"]}
        backends = out[caller]["VirtualService/web-fleet"]["spec"]["http"][0]["route"]
        homes = [subsets[each["destination"]["subset"]]["topology.istio.io/cluster"] for each in backends]
    else:
        backends = out[caller]["HTTPRoute/web-fleet-80"]["spec"]["rules"][0]["backendRefs"]
        homes = [name for each in backends for name in out if f"ServiceExport/{each['name']}" in out[name]]
        for each, home in zip(backends, homes, strict=True):
            assert out[home][f"Service/{each['name']}"]["spec"] == SERVICE["spec"]
    total = sum(each["weight"] for each in backends)
    return {home: each["weight"] / total for each, home in zip(backends, homes, strict=True)}


@pytest.mark.parametrize("mesh", ["Istio", "GatewayAPI"])
@pytest.mark.parametrize("seed", seeds(4))
def test_the_canary_gets_its_fraction_from_every_caller_and_the_others_share_the_rest(mesh, seed):
    rng = Random(seed)
    shares, canary = {"eu": 6, "us": 3, "ap": 1}, rng.choice(["eu", "us", "ap"])
    fraction = 0 if seed == 0 else rng.random()
    out = rendered(mesh=mesh, split=Split(canary, fraction))
    rest = {name: (1 - fraction) * share / (10 - shares[canary]) for name, share in shares.items() if name != canary}
    for caller in out:
        assert fractions(mesh, out, caller) == pytest.approx(rest | ({canary: fraction} if fraction else {}), abs=2e-4)


def test_a_member_without_ready_replicas_gets_no_weight():
    out = rendered(mesh="Istio", split=Split("ap", 0.1, unready=frozenset(["eu"])))
    assert fractions("Istio", out, "eu") == {"ap": 0.1, "us": 0.9}


def test_istio_mirrors_http_ports_and_only_weighs_the_others():
    ports = [{"name": "http", "port": 80}, {"name": "tcp-db", "port": 5432}]
    out = rendered(service=with_spec(SERVICE, ports=ports), mesh="Istio", mirror=MIRROR, split=Split("ap", 0.1))
    spec = out["eu"]["VirtualService/web-fleet"]["spec"]
    assert spec["http"][0]["mirrors"] == [to(HOST, subset="fleet-us") | {"percentage": {"value": 25}}]
    weights = {"ap": 10, "eu": 60, "us": 30}
    route = [to(HOST, weight, subset=f"fleet-{name}", port={"number": 5432}) for name, weight in weights.items()]
    assert spec["tcp"] == [{"match": [{"port": 5432}], "route": route}]


def test_the_users_virtual_service_keeps_its_fields_its_proportions_and_its_mirror():
    kept = {"match": [{"uri": {"prefix": "/a"}}], "timeout": "2s"}
    own = {"route": [to(weight=80, subset="v1"), to("api", 20)], "mirror": {"host": "log"}}
    route = virtual_service(kept | own, elsewhere := {"route": [to("web.other.svc.cluster.local")]})
    rule = destination_rule("mine", subsets=[{"name": "v1", "labels": {"version": "v1"}}])

    out = rendered(route, rule, everywhere(route), mesh="Istio", mirror=MIRROR, split=Split("ap", 0.1))["eu"]

    ours = [to(weight=weight, subset=f"fleet-{name}-v1") for name, weight in {"ap": 8, "eu": 48, "us": 24}.items()]
    mirrors = [to("log") | {"percentage": {"value": 100}}, to(subset="fleet-us-v1") | {"percentage": {"value": 25}}]
    assert out["VirtualService/web"] == with_spec(
        route, http=[kept | {"route": [*ours, to("api", 20)], "mirrors": mirrors}, elsewhere]
    )
    subset = {"name": "fleet-us-v1", "labels": {"version": "v1", "topology.istio.io/cluster": "us"}}
    assert subset in out["DestinationRule/mine"]["spec"]["subsets"]
    assert not {"VirtualService/web-fleet", "DestinationRule/web"} & out.keys()


def test_a_gateways_virtual_service_leaves_callers_inside_the_mesh_their_own():
    route = virtual_service({"route": [to()]}, hosts=["shop.example.com"], gateways=["door"])
    out = rendered(route, everywhere(route), mesh="Istio", mirror=MIRROR)["eu"]
    assert all("mirrors" in out[f"VirtualService/{name}"]["spec"]["http"][0] for name in ("web", "web-fleet"))


@pytest.mark.parametrize("kind", ["HTTPRoute", "GRPCRoute"])
def test_the_users_route_keeps_its_fields_and_leads_to_imports(kind):
    header = {"type": "RequestHeaderModifier", "requestHeaderModifier": {"remove": ["a"]}}
    other = {"name": "web", "namespace": "other", "port": 80}
    route = http_route({"filters": [header], "backendRefs": [BACKEND, other]}, kind=kind, hostnames=["a.example.com"])

    plain = rendered(route, everywhere(route), mesh="GatewayAPI")["eu"]
    out = rendered(route, everywhere(route), mesh="GatewayAPI", mirror=MIRROR, split=Split("ap", 0.1))["eu"]

    assert plain[f"{kind}/shop"] == with_spec(
        route, rules=[{"filters": [header], "backendRefs": [BACKEND | IMPORT, other]}]
    )
    ours = [IMPORT | {"name": f"web-fleet-{name}", "port": 80} for name in ("ap", "eu", "us")]
    backends = [each | {"weight": weight} for each, weight in zip([*ours, other], (5, 30, 15, 50), strict=True)]
    mirror = {"type": "RequestMirror", "requestMirror": {"backendRef": ours[2], "percent": 25}}
    assert out[f"{kind}/shop"] == with_spec(route, rules=[{"filters": [header, mirror], "backendRefs": backends}])


def test_one_route_carries_the_mirrors_of_two_services():
    api = deployment("api", 2, "1")
    route = http_route({"backendRefs": [BACKEND]}, {"backendRefs": [{"name": "api", "port": 80}]})
    policy = placement(api, name="api", mesh="GatewayAPI", mirror={"cluster": "eu", "fraction": 0.005})
    others = [api, service("api", {"app": "api"}), policy, route, everywhere(route)]
    rules = rendered(*others, mesh="GatewayAPI", mirror=MIRROR)["eu"]["HTTPRoute/shop"]["spec"]["rules"]
    web, api = (each["filters"][0]["requestMirror"] for each in rules)
    assert (web["backendRef"]["name"], api["backendRef"]["name"]) == ("web-fleet-us", "api-fleet-eu")
    assert api["fraction"] == {"numerator": 5000, "denominator": 1_000_000}


def test_a_mirror_to_a_member_without_replicas_is_left_out_and_warned_of():
    warnings = []
    out = rendered(mesh="Istio", mirror=MIRROR, weights={"eu": 1}, warnings=warnings)
    assert out["eu"]["VirtualService/web-fleet"]["spec"]["http"] == [{"route": [to(HOST)]}]
    assert warnings == ["Deployment default/web has no replicas in us, so nothing is mirrored"]


UNPLACED, MALFORMED = virtual_service({"route": [to()]}), virtual_service({"route": [to(weight="half")]})
REFUSED = {
    "mirror needs a mesh": ([], {}),
    **{f"mesh {each} cannot mirror": ([], {"mesh": each}) for each in ("Submariner", "Cilium", "Linkerd", "Skupper")},
    "VirtualService default/web leads to .* no policy places it": ([UNPLACED], {"mesh": "Istio"}),
    r"spec.http\[0\].route\[0\].weight": ([MALFORMED, everywhere(MALFORMED)], {"mesh": "Istio"}),
    "fleet-eu is the name of a member's subset": (
        [destination_rule(subsets=[{"name": "fleet-eu"}])],
        {"mesh": "Istio"},
    ),
    "web-fleet-eu: the mesh of Service default/web needs that name": (
        [with_metadata(service("x", {"a": "b"}), name="web-fleet-eu")],
        {"mesh": "GatewayAPI"},
    ),
    "no Service with a cluster IP has an HTTP port": (
        [],
        {"mesh": "Istio", "service": with_spec(SERVICE, ports=[{"port": 5432, "appProtocol": "tcp"}])},
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_mirrored_is_refused_with_the_reason(message):
    others, options = REFUSED[message]
    with pytest.raises(InputError, match=message):
        rendered(*others, mirror=MIRROR, **options)


def test_more_backends_than_a_rule_may_have_are_refused():
    route = http_route({"backendRefs": [BACKEND, *({"name": f"s{n}", "port": 80} for n in range(14))]})
    with pytest.raises(InputError, match=r"rules\[0\].backendRefs: it would need 17"):
        rendered(route, everywhere(route), mesh="GatewayAPI", split=Split("ap", 0.1))


def test_out_removes_what_was_made_for_a_mirror_once_the_policy_has_none(tmp_path):
    before = written(tmp_path, [WEB, SERVICE, placement(WEB, mesh="GatewayAPI", mirror=MIRROR)])
    after = written(tmp_path, [WEB, SERVICE, placement(WEB, mesh="GatewayAPI")])
    assert {"HTTPRoute/web-fleet-80", "ServiceExport/web-fleet-us"} < before["us"].keys()
    assert after["us"].keys() == {"Deployment/web", "Service/web", "ServiceExport/web"}
    assert after["ap"] == {"Service/web": SERVICE}
