"""The Moorage that schedules a sandbox: an ordinary `moorage run`, in a process of its own."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from moorage.api.config import to_v1
from moorage.api.pod import DEFAULT_SCHEDULER
from moorage.config.loading import named
from moorage.config.settings import load_settings
from moorage.manifests.files import is_file
from moorage.sandbox.controlplane import HOST, ControlPlane

LOG = "moorage"


class Scheduler:
    """Checks its settings at once, so that a mistake costs no control plane. Raises InputError."""

    def __init__(
        self, *, name: str | None, config: str | None, preset: str | None, plugins: Sequence[str], seed: int
    ) -> None:
        settings, self.warnings = load_settings(config, preset, plugins)
        self._configuration = to_v1(named(settings.configuration, name), settings.enabled_everywhere)
        profiles = self._configuration["profiles"]
        self.names: list[str] = [profile["schedulerName"] for profile in profiles]
        self.replaces_volcano = not name and self.names == [DEFAULT_SCHEDULER]
        if self.replaces_volcano:
            self.names.append("moorage")
            self._configuration["profiles"] = [
                profiles[0] | {"schedulerName": each} for each in (*self.names, "volcano")
            ]
        # The process starts in the control plane's folder.
        sources = [Path(each).absolute() if is_file(each) else each for each in plugins]
        self._flags = [f"--seed={seed}", *(f"--plugin={each}" for each in sources)]
        if len(self.names) == 1:
            self._flags.append(f"--scheduler-name={self.names[0]}")

    def start(self, plane: ControlPlane) -> subprocess.Popen[bytes]:
        # A configuration taken from a real cluster may name that cluster's kubeconfig.
        connection = self._configuration.get("clientConnection", {}) | {"kubeconfig": str(plane.kubeconfig)}
        path = plane.folder / "moorage.json"
        path.write_text(json.dumps(self._configuration | {"clientConnection": connection}))
        flags = [f"--kubeconfig={plane.kubeconfig}", f"--config={path}", "--no-leader-elect", f"--listen={HOST}:0"]
        return plane.spawn(LOG, sys.executable, "-m", "moorage", "run", *flags, *self._flags)

    def is_scheduling(self, plane: ControlPlane) -> bool:
        return b"msg=scheduling" in plane.log(LOG).read_bytes()
