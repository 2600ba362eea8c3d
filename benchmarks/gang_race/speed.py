"""Times a contender on a fresh API server that already holds the nodes and the gangs, until every pod is bound."""

import threading
import time
from collections import Counter
from random import Random

from benchmarks import live
from benchmarks.gang_race.contenders import Contender, create_all
from benchmarks.gang_race.model import Gang, Role, audited_tiers, ready_node
from benchmarks.workloads import GPU, Object
from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster

GANG_SIZE, RACK_SIZE = 16, 10
NODES_FOR_A_GANG = 5
"""Then the gangs ask for about 60% of the GPUs, so that all fit however they are spread."""
_ZONES = 5


def generate(node_count: int, gang_count: int) -> tuple[list[Object], list[Gang]]:
    """No node holds a whole gang."""
    rng, nodes = Random(0), []
    cores = [rng.choice([64, 96, 128]) for _ in range(0, node_count, RACK_SIZE)]
    for number in range(node_count):
        rack = number // RACK_SIZE
        size = {"cpu": str(cores[rack]), "memory": f"{cores[rack] * 8}Gi", GPU: "8"}
        nodes.append(ready_node([f"node-{number}", f"rack-{rack}", f"zone-{rack % _ZONES}", "region"], size))
    shapes = [(rng.choice([4, 6, 8]), rng.choice([1, 2])) for _ in range(gang_count)]
    limits = [{"cpu": str(cpu), "memory": f"{cpu * 4}Gi", GPU: str(gpus)} for cpu, gpus in shapes]
    return nodes, [Gang(f"job-{number}", [Role(GANG_SIZE, each)], 1) for number, each in enumerate(limits)]


def measure(contender: Contender, nodes: list[Object], gangs: list[Gang], patience: float) -> Object:
    """A contender that is not done after `patience` seconds is stopped. Its figures are then lower bounds."""
    with ControlPlane(progress=True) as plane:
        cluster, pod_count = Cluster(plane), sum(gang.size for gang in gangs)
        contender.prepare(cluster)
        create_all(cluster, [*nodes, *contender.network(nodes, from_tier=1)])
        create_all(cluster, contender.express_all(gangs))
        binds: dict[str, float] = {}
        threading.Thread(target=live.watch_binds, args=(cluster, binds), daemon=True).start()
        time.sleep(2)  # The server is still digesting the objects.

        processes, started = contender.start(plane), time.monotonic()
        if contender.needs_job_controller:
            plane.start_controller_manager(["job"], "--concurrent-job-syncs=16")
        while len(binds) < pod_count and time.monotonic() < started + patience:
            for name, process in processes.items():
                live.check_alive(plane, name, process)
            time.sleep(0.05)
        seconds, bound = time.monotonic() - started, len(binds)

        # Moorage pays for what it puts off until the binds are done. The others are let off, as Volcano never rests.
        if "moorage" in processes:
            live.settled_events(cluster)
        cpu = {name: live.cpu_seconds(process.pid) for name, process in processes.items()}
        peak = sum(live.peak_mib(process.pid) for process in processes.values())
        for process in processes.values():
            process.kill()
        tiers = Counter(audited_tiers(cluster, nodes, gangs).values())
    return {
        "finished": bound == pod_count,
        "bound": bound,
        "seconds": round(seconds, 1),
        "cpu_s": round(sum(cpu.values()), 2),
        "cpu_s_by_program": cpu,
        "peak_mib": round(peak),
        "gangs_by_tier": {tier: count for tier, count in tiers.items() if tier is not None},
    }
