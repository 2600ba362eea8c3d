"""A kubelet probes the pod's own address, which is of whichever family the cluster has."""

import http.client
import socket
from contextlib import closing

import pytest
import yaml

from moorage.sandbox.controlplane import free_port
from tests.cli.command import SCRIPTS
from tests.install.test_install import printed
from tests.support.cluster import wait_until
from tests.support.live import Process

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="there is no IPv6")]


def status_of(host, port, path):
    with closing(http.client.HTTPConnection(host, port, timeout=60)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


@pytest.mark.parametrize("flags", [[], ["--fleet-hub"]], ids=["the scheduler", "the fleet's controller"])
def test_the_installed_command_answers_its_probes_in_both_families(hub, flags):
    *_, deployment = yaml.safe_load_all(printed(*flags))
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    port, declared = free_port(), container["ports"][0]["containerPort"]
    arguments = [each.replace(str(declared), str(port)) for each in container["command"][1:] + container["args"]]
    paths = [container[probe]["httpGet"]["path"] for probe in ("livenessProbe", "readinessProbe")]

    name, outside = f"probed-{port}", [f"--kubeconfig={hub.plane.kubeconfig}", "--no-leader-elect"]
    process = Process(hub.plane.spawn(name, SCRIPTS / "moorage", *arguments, *outside), hub.plane.log(name))
    try:
        process.wait_for_log("msg=serving")
        wait_until(
            lambda: all(status_of(host, port, path) == 200 for host in ("127.0.0.1", "::1") for path in paths),
            "both probes to pass in both families",
        )
    finally:
        process.kill()
