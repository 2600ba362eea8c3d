"""Time one pod at a time on an idle cluster, from its creation to the watch that shows it bound.

Both schedulers run beside each other on one API server and take turns, so they meet the same conditions.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import workloads
from benchmarks.command import moorage_command
from moorage.sandbox.controlplane import HOST, ControlPlane
from tests.support.cluster import Cluster

_SCHEDULERS = {"kube-scheduler": "default-scheduler", "moorage": "moorage"}
_WARM_UP, _ROUNDS, _IDLE_SECONDS = 3, 50, 0.1
_FEWEST_NODES = 5


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lone_pod", description=__doc__)
    parser.add_argument("nodes", type=int, metavar="NODES")
    if (node_count := parser.parse_args().nodes) < _FEWEST_NODES:
        parser.error(f"NODES must be at least {_FEWEST_NODES}, for every pod to fit")
    nodes, pods = workloads.generate("basic", node_count, len(_SCHEDULERS) * (_WARM_UP + _ROUNDS))
    with ControlPlane(progress=True) as plane:
        cluster = Cluster(plane)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(cluster.create, nodes))
        plane.start_scheduler()
        flags = ["--kubeconfig", plane.kubeconfig, "--no-leader-elect", "--listen", f"{HOST}:0"]
        plane.spawn("moorage", *moorage_command(), "run", *flags)
        watch = plane.connect()
        query = "watch=1&resourceVersion=0&fieldSelector=spec.nodeName%21%3D"
        watch.request("GET", f"{cluster.path('Pod')}?{query}", headers=cluster.headers())
        binds, seconds = watch.getresponse(), {name: [] for name in _SCHEDULERS}
        while pods:
            for name, scheduler_name in _SCHEDULERS.items():
                time.sleep(_IDLE_SECONDS)
                pod, started = pods.pop(), time.monotonic()
                cluster.create(pod | {"spec": pod["spec"] | {"schedulerName": scheduler_name}})
                if not (line := binds.readline()).startswith(b'{"type":"ADDED"'):
                    raise SystemExit(f"the watch gave {line!r} instead of a bound pod")
                seconds[name].append(time.monotonic() - started)
    for name, times in seconds.items():
        tenths = statistics.quantiles(times[_WARM_UP:], n=10)
        print(
            json.dumps(
                {"contender": name, "median_ms": round(1000 * tenths[4], 1), "p90_ms": round(1000 * tenths[8], 1)}
            )
        )


if __name__ == "__main__":
    main()
