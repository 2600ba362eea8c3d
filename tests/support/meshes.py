"""A web application behind a mesh, the user's own objects for it, and what each member gets."""

import moorage
from moorage.fleet.decide.rendering import Renderer
from moorage.fleet.offline.plan import FleetPlanning
from tests.support.builders import deployment, document, node, service, with_spec
from tests.support.fleet_output import REGIONS, placement

ISTIO, GATEWAY = "networking.istio.io/v1", "gateway.networking.k8s.io/v1"
HOST = "web.default.svc.cluster.local"
WEB = deployment("web", 10, "1")
WEB["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": 8080}]
SERVICE = with_spec(service("web", {"app": "web"}), ports=[{"name": "http", "port": 80, "targetPort": "http"}])
WEIGHTS = {"eu": 6, "us": 3, "ap": 1}


def to(host="web", weight=None, **destination):
    return {"destination": {"host": host, **destination}} | ({} if weight is None else {"weight": weight})


def virtual_service(*rules, name="web", **spec):
    return document(ISTIO, "VirtualService", name, "default", spec={"hosts": ["web"], "http": list(rules)} | spec)


def destination_rule(name="web", **spec):
    return document(ISTIO, "DestinationRule", name, "default", spec={"host": "web"} | spec)


def http_route(*rules, name="shop", kind="HTTPRoute", **spec):
    return document(
        GATEWAY, kind, name, "default", spec={"parentRefs": [{"name": "door"}], "rules": list(rules)} | spec
    )


def everywhere(*routes):
    return placement(*routes, name="routes", strategy="Replicate")


def rendered(*others, service=SERVICE, split=None, regions=REGIONS, warnings=None, **policy):
    """By member, then by `Kind/name`. Only `fleet run` splits traffic, so the split is put into the decisions."""
    label = "topology.kubernetes.io/region"
    members = {name: moorage.load(objects=[node("n", "64", labels={label: each})]) for name, each in regions.items()}
    objects = [WEB, service, placement(WEB, **{"weights": WEIGHTS} | policy), *others]
    planning = FleetPlanning(moorage.load(objects=objects), members)
    decisions = [
        each._replace(split=split) if ref.name == "web" else each for ref, each in planning.planner.decisions.items()
    ]
    renderer = Renderer(planning.hub, planning.members.sites, with_secrets=False)
    contents = renderer.everything(decisions, list(planning.planner.copied()))
    if warnings is not None:
        warnings += renderer.warnings
    return {name: {f"{ref.kind}/{ref.name}": body for ref, body in each.items()} for name, each in contents.items()}
