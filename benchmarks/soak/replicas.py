"""A leader and a standby, each a `moorage run` that can be asked what it holds."""

import json
import signal
import sys
from pathlib import Path

from benchmarks.soak import probe
from benchmarks.workloads import Object
from moorage.sandbox.controlplane import HOST
from tests.support.cluster import Cluster, wait_until
from tests.support.live import NAME, Installation, Process
from tests.support.proxy import FaultProxy

# The Lease must outlast a restart of the API server on a busy machine.
_FLAGS = ("--leader-elect-lease-duration=150s", "--leader-elect-renew-deadline=120s", f"--listen={HOST}:0")
_MOVES = {"name": "Moves", "args": {"after": "1s", "podsPerHour": 1000, "timeout": "40s"}}


class Replicas:
    def __init__(self, cluster: Cluster, proxy: FaultProxy) -> None:
        self.all: list[Process] = []
        """In the order in which they started, and so lead."""
        self._cluster, self._installation = cluster, Installation(cluster).__enter__()
        config = self._installation.write_config({"profiles": [{"schedulerName": NAME, "pluginConfig": [_MOVES]}]})
        self._flags = (f"--kubeconfig={self._installation.kubeconfig(proxy)}", f"--config={config}", *_FLAGS)
        self.add().wait_for_log("msg=scheduling")
        self.add().wait_for_log("standing by")

    @property
    def leader(self) -> Process:
        return self.all[-2]

    @property
    def standby(self) -> Process:
        return self.all[-1]

    def add(self) -> Process:
        """Once the standby leads."""
        plane, name = self._cluster.plane, f"moorage-{len(self.all)}"
        command = (sys.executable, "-m", probe.__name__, "run", *self._flags)
        popen = plane.spawn(name, *command, env={"PYTHONPATH": str(Path(__file__).parents[2])})
        self.all.append(Process(popen, plane.log(name)))
        return self.all[-1]

    def holder(self) -> str:
        return str(self._installation.lease()["spec"].get("holderIdentity", ""))

    def end_lease_of(self, holder: str) -> None:
        """As if it had run out, which would take minutes."""
        lease = self._installation.lease()
        if lease["spec"].get("holderIdentity") == holder:
            meta = lease["metadata"]
            self._cluster.patch("Lease", meta["name"], {"spec": {"holderIdentity": None}}, meta["namespace"])

    def ask(self, process: Process, question: signal.Signals) -> Object:
        report, popen = self._cluster.plane.folder / probe.REPORT, process.popen
        report.unlink(missing_ok=True)
        popen.send_signal(question)
        wait_until(lambda: report.exists() or popen.poll() is not None, "the scheduler's report")
        if not report.exists():
            raise SystemExit(f"FAILED: a scheduler ended with {popen.returncode}:\n{process.log[-4000:]}")
        return dict(json.loads(report.read_text()))
