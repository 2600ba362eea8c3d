"""Runs `moorage run` under churn and faults on a real API server. The exit status is 0 only if every check holds."""

import argparse
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.soak import checks, probe
from benchmarks.soak.churn import Churn
from benchmarks.soak.estate import Estate
from benchmarks.soak.faults import Faults
from benchmarks.soak.history import History
from benchmarks.soak.replicas import Replicas
from benchmarks.soak.witness import Witness
from benchmarks.soak.yard import Yard
from benchmarks.workloads import Object
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.simulation import simulate
from tests.support import crds, live_queues
from tests.support.cluster import Cluster
from tests.support.proxy import FaultProxy

_ROUND_SECONDS, _ROUNDS_PER_FAULT = 0.7, 7
_SAMPLES_A_MINUTE, _FEWEST_SAMPLES, _MINUTES_PER_LEADER = 3, 24, 3
_WARM_UP, _RESTART_AT, _SETTLE_AT = 0.25, (0.1, 0.55), (0.2, 0.4, 0.6, 0.8)
"""As shares of the run."""
_SETTLING_SECONDS = 120
"""Longer than a bind stays in doubt, and shorter than a pod stays parked, so a missed wake-up shows."""
_LEADERLESS_SECONDS = 5
"""Longer than a fault delays a write, as a Lease is."""
_SHORTEST_MINUTES = 2
_CONTROLLERS = (
    *("replicaset-controller", "disruption-controller", "resourceclaim-controller"),
    *("persistentvolume-binder-controller", "persistentvolume-protection-controller"),
    "persistentvolumeclaim-protection-controller",
)


class Soak:
    def __init__(self, cluster: Cluster, proxy: FaultProxy, seed: int) -> None:
        live_queues.install(cluster)
        crds.install_crds(cluster, crds.COSCHEDULING_POD_GROUPS)
        cluster.plane.start_controller_manager(_CONTROLLERS)
        self._cluster, self._proxy, self._estate = cluster, proxy, Estate(cluster, seed)
        self._churn, self._yard = Churn(cluster, self._estate, seed), Yard(self._estate, seed)
        self._witness, self._history = Witness(cluster), History(self._estate.every_node)
        self._faults, self.replicas = Faults(proxy, seed), Replicas(cluster, proxy)
        self._leaders_ended = Counter({"leaders killed amid moves": 0, "leaders terminated": 0})

    def run(self, minutes: float) -> list[str]:
        """Returns the complaints. Leaders change before and after the `minutes`, as only a long life shows leaks."""
        self._witness.start()
        for number in range(max(1, round(minutes / _MINUTES_PER_LEADER))):
            self._change_leader(signal.SIGTERM if number % 3 == 1 else signal.SIGKILL)
        complaints = self._settle("after the changes of leader") + self._endure(minutes)
        self._change_leader(signal.SIGTERM)
        complaints += self._settle("at the end")
        self._churn.delete_everything()
        complaints += self._settle("once all was deleted")
        return complaints + self._account()

    def _endure(self, minutes: float) -> list[str]:
        samples: dict[str, list[Object]] = {"leader": [], "standby": []}
        complaints, count = [], max(round(_SAMPLES_A_MINUTE * minutes), _FEWEST_SAMPLES)
        for number in range(1, count + 1):
            self._churn_for(60 * minutes / count)
            self._history.play(self._witness.take())
            samples["leader"].append(sample := self.replicas.ask(self.replicas.leader, signal.SIGUSR2))
            samples["standby"].append(self.replicas.ask(self.replicas.standby, signal.SIGUSR2))
            print(
                f"{number}/{count}: {self._history.seen['pods bound']} pods bound,"
                f" {sample[probe.RESIDENT] / 1024:.1f} MiB resident, {sample[probe.BLOCKS]} blocks",
                flush=True,
            )
            if number in [round(share * count) for share in _RESTART_AT]:
                self._faults.restart_server()
            if number in [round(share * count) for share in _SETTLE_AT]:
                complaints += self._settle(f"after sample {number}")
        for role, series in samples.items():
            complaints += [f"the {role}'s {each}" for each in checks.growth(series[int(_WARM_UP * count) :])]
        return complaints

    def _churn_for(self, seconds: float, until: Callable[[], object] = bool) -> bool:
        """Returns whether `until` ended it."""
        end = time.monotonic() + seconds
        while (started := time.monotonic()) < end:
            self._estate.reap(self._witness.pods)
            self._churn.turn(self._witness.pods)
            self._yard.turn(self._witness.pods)
            if until():
                return True
            if self._churn.rounds % _ROUNDS_PER_FAULT == 0:
                self._faults.inject()
            time.sleep(max(0, started + _ROUND_SECONDS - time.monotonic()))
        return False

    def _change_leader(self, how: signal.Signals) -> None:
        """While the churn and the faults go on, and if it can be, while a pod is being moved."""
        leader, standby, holder = self.replicas.leader, self.replicas.standby, self.replicas.holder()
        is_amid_moves = self._churn_for(_SETTLING_SECONDS, until=lambda: self._yard.is_amid_moves)
        leader.popen.send_signal(how)
        self._leaders_ended["leaders killed amid moves"] += how == signal.SIGKILL and is_amid_moves
        self._leaders_ended["leaders terminated"] += how == signal.SIGTERM
        self._churn_until("the leader to end", lambda: leader.popen.poll() is not None)
        if not self._churn_for(_LEADERLESS_SECONDS, until=lambda: self.replicas.holder() != holder):
            self.replicas.end_lease_of(holder)
        self._churn_until("the standby to lead", lambda: "msg=scheduling" in standby.log)
        self.replicas.add()
        self._churn_until("a new standby", lambda: "standing by" in self.replicas.standby.log)
        print(f"{how.name} changed the leader", flush=True)

    def _churn_until(self, what: str, condition: Callable[[], object]) -> None:
        if not self._churn_for(_SETTLING_SECONDS, until=condition):
            raise SystemExit(f"FAILED: waited in vain for {what}:\n{self.replicas.standby.log[-4000:]}")

    def _settle(self, when: str) -> list[str]:
        """With the churn paused, all that fits must get bound, and the caches must come to equal a fresh listing."""
        self._proxy.heal()
        start = time.monotonic()
        while True:
            self._estate.reap(self._cluster.list("Pod"))
            self._yard.turn(self._witness.pods, may_begin=False)
            listing = checks.Listing(*map(self._cluster.list, checks.LISTED))
            complaints = [f"still waiting for {self._yard.awaited}"] if self._yard.awaited else []
            complaints += [f"namespace {each} is not empty" for each in self._estate.leaving]
            complaints += checks.left_waiting(listing) + checks.left_allocated(listing)
            expected = checks.expected_cache(listing.nodes, listing.pods)
            complaints += checks.differences(self.replicas.ask(self.replicas.leader, signal.SIGUSR1), expected)
            if not complaints or time.monotonic() > start + _SETTLING_SECONDS:
                verdict = "; ".join(complaints) or f"settled in {time.monotonic() - start:.0f} s"
                print(f"{when}, with {len(listing.pods)} pods: {verdict}", flush=True)
                return [f"{when}: {each}" for each in complaints]
            time.sleep(1)

    def _account(self) -> list[str]:
        """A soak in which something never happened proves nothing about it."""
        complaints, logs = self._witness.stop(), [each.log for each in self.replicas.all]
        self._history.play(self._witness.take(everything=True))
        complaints += sorted(self._history.complaints)
        complaints += self._history.unexplained(self._cluster.list("Event", fieldSelector="reason=Moving"))
        complaints += [
            f"a scheduler logged {log[log.find('Traceback') :][:4000]}" for log in logs if "Traceback" in log
        ]
        happened = {"tenants": self._churn.rounds, "nodes": len(self._estate.every_node), **self._history.seen}
        happened["gangs placed"] = sum(log.count("gang placed") for log in logs)
        happened["racks freed by moves"] = self._yard.racks_freed
        for name, count in {**happened, **self._leaders_ended, **self._faults.struck()}.items():
            print(f"{count:8} {name}")
            complaints += [] if count else [f"never happened: {name}"]
        return complaints


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="under one leader; checks and changes come on top")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the schedulers' logs there")
    options = parser.parse_args()
    if not options.minutes >= _SHORTEST_MINUTES:
        parser.error(f"--minutes must be at least {_SHORTEST_MINUTES}, for the warm-up and for every fault to come")
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    with ControlPlane(progress=True) as plane, FaultProxy(plane) as proxy, simulate(plane):
        soak = Soak(Cluster(plane), proxy, options.seed)
        try:
            complaints = soak.run(options.minutes)
        finally:
            for number, process in enumerate(soak.replicas.all if options.logs else ()):
                (options.logs / f"scheduler-{number}.log").write_text(process.log)
    print("\n".join(f"FAILED: {each}" for each in complaints) or "PASSED")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
