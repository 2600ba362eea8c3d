"""Other projects' real controllers on a sandbox's control plane, and recordings of what they did.

`MOORAGE_PEERS` is a folder with the programs, and with each project's CRDs in `crds/PROJECT`.
"""

import base64
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

from moorage.sandbox.controlplane import HOST, free_port
from tests.support.builders import document
from tests.support.cluster import Cluster, wait_until

RECORDINGS = Path(__file__).parents[1] / "differential" / "recordings"


class Peer(NamedTuple):
    project: str
    program: str
    configure: Callable
    """Prepares a control plane, and returns the program's flags. They must keep it from listening beyond loopback."""

    def folder(self):
        """Skips the test if the program is not there."""
        folder = os.environ.get("MOORAGE_PEERS")
        if not folder or not Path(folder, self.program).exists():
            pytest.skip(f"MOORAGE_PEERS has no {self.program}")
        return Path(folder).resolve()

    def install_crds(self, plane):
        crds = self.folder() / "crds" / self.project
        plane.kubectl("apply", "--server-side", "-f", crds)
        # `kubectl wait` fails on one that has no conditions yet.
        wait_until(lambda: '"conditions": null' not in plane.kubectl("get", "-f", crds, "-o", "json"), "CRDs")
        plane.kubectl("wait", "--for=condition=Established", "-f", crds)

    def start(self, plane):
        """Install its CRDs and run it until the control plane ends. Its output is in `plane.log(program)`."""
        folder = self.folder()
        self.install_crds(plane)
        flags = [f"--kubeconfig={plane.kubeconfig}", *self.configure(plane)]
        # It inherits no credentials or proxies.
        return plane.spawn(self.program, folder / self.program, *flags, env={"HOME": str(plane.folder)})

    def recorded(self):
        """By case, what it did."""
        return json.loads((RECORDINGS / f"{self.project}.json").read_text())["cases"]

    def record(self, cases):
        """Rewrite its recording, if `MOORAGE_PEER_VERSION` says which version this is."""
        if version := os.environ.get("MOORAGE_PEER_VERSION"):
            lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(each)}" for name, each in cases.items())
            text = f'{{\n  "version": {json.dumps(version)},\n  "cases": {{\n{lines}\n  }}\n}}\n'
            (RECORDINGS / f"{self.project}.json").write_text(text)


def at_rest(look, seconds=20):
    """What `look` returns once that has stayed the same for so long. Nothing else marks a stall."""
    seen, since = None, time.monotonic()
    while time.monotonic() < since + seconds:
        if (now := look()) != seen:
            seen, since = now, time.monotonic()
        time.sleep(1)
    return seen


def mutating_webhooks(plane, port, paths):
    """Have the API server call these paths, each for a `group/version/plural`. Returns the folder with the keys."""
    plane.authority.issue("tls")
    register_webhooks("MutatingWebhookConfiguration", plane, port, paths)
    return plane.folder


def webhook(plane, port, path, resource, operations):
    group, version, plural = resource.split("/")
    return {
        "name": f"{plural}.peers.example.com",
        "clientConfig": {
            "url": f"https://{HOST}:{port}{path}",
            "caBundle": base64.b64encode(plane.ca.read_bytes()).decode(),
        },
        "rules": [{"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": operations}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }


def register_webhooks(kind, plane, port, paths):
    webhooks = [
        webhook(plane, port, path, resource, ["CREATE"] if resource.endswith("/pods") else ["CREATE", "UPDATE"])
        for path, resource in paths.items()
    ]
    Cluster(plane).create(document("admissionregistration.k8s.io/v1", kind, f"peer-{port}", webhooks=webhooks))


def _argo_rollouts(plane):
    # It would serve on every address. With a port that cannot be, it logs an error and goes on without.
    return ["--metricsPort=-1", "--healthzPort=-1", "--leader-elect=false", "--qps=500", "--burst=500"]


def _lws(plane, **settings):
    port = free_port()
    paths = {
        "/mutate--v1-pod": "/v1/pods",
        "/mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset": "leaderworkerset.x-k8s.io/v1/leaderworkersets",
    }
    checks = {path.replace("mutate", "validate"): resource for path, resource in paths.items()}
    register_webhooks("ValidatingWebhookConfiguration", plane, port, checks)
    config = {
        "apiVersion": "config.lws.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "internalCertManagement": {"enable": False},
        "webhook": {"host": HOST, "port": port, "certDir": str(mutating_webhooks(plane, port, paths))},
    }
    (plane.folder / "lws.json").write_text(json.dumps(config | settings))
    return ["--config=lws.json", "--metrics-bind-address=0", "--health-probe-bind-address=0", "--leader-elect=false"]


ARGO_ROLLOUTS = Peer("argo-rollouts", "rollouts-controller", _argo_rollouts)
LWS = Peer("lws", "lws", _lws)
LWS_FOR_VOLCANO = Peer("lws", "lws", partial(_lws, gangSchedulingManagement={"schedulerProvider": "volcano"}))
"""It makes a Volcano PodGroup for each group."""
