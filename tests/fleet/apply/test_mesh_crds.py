"""A real API server with the meshes' real CRDs takes all that is rendered, under strict field validation."""

import json
import os
from pathlib import Path

import pytest

from moorage.fleet.formats.traffic import Split
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.errors import SandboxError
from tests.cli.command import listed, moorage
from tests.support.builders import document, node, with_metadata, with_spec
from tests.support.cluster import Cluster, wait_until
from tests.support.fleet_output import placement
from tests.support.meshes import (
    SERVICE,
    WEB,
    destination_rule,
    everywhere,
    http_route,
    rendered,
    to,
    virtual_service,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
CRDS = {
    "mcs-api": ["serviceexports.multicluster.x-k8s.io"],
    "istio": ["destinationrules.networking.istio.io", "virtualservices.networking.istio.io"],
    "skupper": ["connectors.skupper.io", "listeners.skupper.io"],
    "gateway-api": ["httproutes.gateway.networking.k8s.io", "grpcroutes.gateway.networking.k8s.io"],
}


def crd_file(project, name):
    """`MOORAGE_CRDS/NAME.yaml`, or `MOORAGE_PEERS/crds/PROJECT/NAME.yaml`."""
    for variable, *below in (("MOORAGE_CRDS",), ("MOORAGE_PEERS", "crds", project)):
        if (folder := os.environ.get(variable)) and (path := Path(folder, *below, f"{name}.yaml")).exists():
            return path
    pytest.skip(f"neither MOORAGE_CRDS nor MOORAGE_PEERS has {name}")


@pytest.fixture(scope="module")
def member():
    files = [f"--filename={crd_file(project, name)}" for project, names in CRDS.items() for name in names]
    with ControlPlane() as plane:
        plane.kubectl("apply", "--server-side", *files)
        wait_until(lambda: '"conditions": null' not in plane.kubectl("get", *files, "-o", "json"), "CRDs")
        plane.kubectl("wait", "--for=condition=Established", *files)
        cluster = Cluster(plane)
        cluster.create(node("n", "64", labels={"topology.kubernetes.io/region": "eu-west"}))
        yield cluster


def check(member, bodies):
    flags = ("--server-side", "--dry-run=server", "--validate=strict")
    member.plane.kubectl("apply", *flags, "-f", "-", stdin=listed(*bodies))


PORTS = with_spec(SERVICE, ports=[*SERVICE["spec"]["ports"], {"name": "tcp-db", "port": 5432}])
LONG = with_metadata(PORTS, name="w" * 63)
STEERED = {"mirror": {"cluster": "us", "fraction": 0.125}, "split": Split("ap", 0.03)}
SUBSETS = destination_rule(subsets=[{"name": "v1", "labels": {"version": "v1"}, "trafficPolicy": {}}])
ISTIO_ROUTE = virtual_service({"route": [to(weight=9, subset="v1"), to("api", 1)], "mirror": {"host": "log"}})
GATEWAY_ROUTES = [
    http_route({"backendRefs": [{"name": "web", "port": 80}]}, kind=each) for each in ("HTTPRoute", "GRPCRoute")
]
CONNECTOR = document("skupper.io/v2alpha1", "Connector", "web-80", "default", spec={"host": "web"})
CASES = {
    "Submariner": [{}, {"service": with_spec(LONG, type="NodePort")}],
    "Cilium": [{"weights": {"eu": 1}}],
    "Linkerd": [{}],
    "Skupper": [{"service": with_spec(LONG, publishNotReadyAddresses=True)}, {"others": [CONNECTOR]}],
    "Istio": [
        {"weights": {"eu": 1}},
        STEERED | {"service": LONG},
        STEERED | {"others": [SUBSETS, ISTIO_ROUTE, everywhere(ISTIO_ROUTE)]},
    ],
    "GatewayAPI": [
        {"mirror": {"cluster": "us"}, "service": LONG},
        STEERED | {"others": [*GATEWAY_ROUTES, everywhere(*GATEWAY_ROUTES)]},
    ],
}


@pytest.mark.parametrize("mesh", CASES)
def test_the_server_takes_every_members_objects(member, mesh):
    bodies = {}
    for case in CASES[mesh]:
        options = {key: value for key, value in case.items() if key != "others"}
        out = rendered(*case.get("others", ()), mesh=mesh, **options)
        bodies |= {json.dumps(body): body for objects in out.values() for body in objects.values()}
    check(member, bodies.values())


def test_the_server_would_refuse_a_wrong_field(member):
    with pytest.raises(SandboxError, match="mirrorFraction"):
        check(member, [virtual_service({"route": [to()], "mirrorFraction": 1})])


@pytest.mark.parametrize(
    ("mesh", "made"), [("Istio", ["VirtualService"]), ("GatewayAPI", ["HTTPRoute", "Service", "ServiceExport"])]
)
def test_apply_writes_a_mirrors_route_last_and_removes_it_first(member, mesh, made):
    def changes(**policy):
        objects = [WEB, SERVICE, placement(WEB, mesh=mesh, weights={"eu": 1}, **policy)]
        stdin = listed(*(with_metadata(each, namespace=mesh.lower()) for each in objects))
        done = moorage("fleet", "apply", "-f", "-", f"--member=eu={member.plane.kubeconfig}", "-o", "json", stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return [(each["action"], each["kind"]) for each in json.loads(done.stdout)["changes"]]

    assert changes(mirror={"cluster": "eu"})[-2:] == [("create", made[0]), ("create", "Deployment")]
    assert changes(mirror={"cluster": "eu"}) == []
    removal = changes()
    assert removal[0] == ("delete", made[0])
    assert [kind for action, kind in removal if action == "delete"] == made
    assert changes() == []
