"""Times the whole `moorage plan` command, start-up and loading included."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import devices
from benchmarks.audit import audit_outcome
from benchmarks.workloads import Workload

# A child's peak memory starts from its parent's, so the command is launched from this small process.
_MEASURE = """
import os, sys, time
started = time.monotonic()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as figures:
    print(time.monotonic() - started, used.ru_utime + used.ru_stime, used.ru_maxrss, file=figures)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure(moorage: list[str], workload: Workload, repeats: int = 3) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        manifests, figures, output = (Path(folder, name) for name in ("cluster.json", "figures", "plan.json"))
        workload.write(manifests)
        command = [sys.executable, "-S", "-c", _MEASURE, figures, *moorage, "plan", "-f", manifests, "-o", "json"]
        runs = []
        for _ in range(repeats):
            with output.open("wb") as stdout:
                if status := subprocess.run(command, stdout=stdout).returncode:
                    raise SystemExit(f"moorage plan exited with status {status}")
            runs.append([float(figure) for figure in figures.read_text().split()])
        planned = json.loads(output.read_bytes())["pods"]
    hosts = {pod["name"]: pod["node"] for pod in planned if pod["node"]}
    if devices.has_claims(workload):
        devices.audit(hosts, devices.planned(planned))
    evicted = {victim.partition("/")[2] for pod in planned for victim in pod["victims"]}
    survivors = {name: host for name, host in workload.hosts().items() if name not in evicted}
    seconds, cpu, kib = map(statistics.median, zip(*runs, strict=True))
    return {
        "bound": len(hosts),
        **audit_outcome(workload, survivors | hosts),
        "seconds": seconds,
        "pods_per_s": len(hosts) / seconds,
        "cpu_ms_per_pod": 1000 * cpu / len(workload.pods),
        "peak_mib": kib / 1024,
    }
