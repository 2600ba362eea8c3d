"""For the random faults: a noisy load that moves, round trips that change, and a Prometheus that fails."""

import math
import random

from moorage.fleet.decide.readings import Series
from tests.fleet.control.simulation import MAX_SAMPLE_AGE, QUERY_INTERVAL
from tests.support.measured import DEMAND, TRIPS
from tests.support.small_fleets import cluster

CLUSTERS = [cluster(name, latencyMs={other: 50 for other in "abc" if other != name}) for name in "abc"]
_PAUSE, _LEAST, _MOST, _PER_REPLICA, _NOISE = 6, 2, 12, 10, 0.02
_FOLLOWING = {"demand": dict.fromkeys("abc", 1), "minimize": {"latency": 1}, "rebalance": {"intervalSeconds": _PAUSE}}
_MEASURED = {"demand": {"query": DEMAND}, "windowSeconds": QUERY_INTERVAL}
_TOTAL = {"perReplica": _PER_REPLICA, "minReplicas": _LEAST, "maxReplicas": _MOST, "scaleDownSeconds": 10}
POLICIES = {
    "measured": _FOLLOWING | {"measured": _MEASURED | {"latency": {"query": TRIPS, "unit": "Milliseconds"}}},
    "elastic": _FOLLOWING | {"measured": _MEASURED | {"total": _TOTAL}},
}
_FAULTS = {
    "failing": lambda _: "cannot reach Prometheus",
    "empty": lambda _: [],
    "partial": lambda series: series[3:] if len(series) > 3 else series[1:],
    "stale": lambda series: [each._replace(age=MAX_SAMPLE_AGE + 1) for each in series],
    "NaN": lambda series: [each._replace(value=math.nan) for each in series],
    "negative": lambda series: [each._replace(value=-1 - each.value) for each in series],
}


class Loads:
    def __init__(self, storm, seed):
        self.storm, self.fleet, self.random = storm, storm.fleet, random.Random(seed)
        self.names = [name for name in storm.names if name in POLICIES]
        self.fault, self.is_blind, self.bases, self.is_calm = None, False, {}, False
        self.move()
        self.reroute()
        self.fleet.answers |= {DEMAND: self._requests, TRIPS: self._trips}

    def move(self):
        self.load = {place: self.random.choice([1, 10, 25, 70]) for place in "abc"}

    def reroute(self):
        self.trips = {(one, other): self.random.choice([20, 150]) for one in "abc" for other in "abc" if one != other}

    def strike(self):
        match self.random.randrange(6):
            case 0 | 1:
                self.move()
            case 2:
                self.reroute()
            case 3:
                self.fault = self.random.choice(sorted(_FAULTS))
            case 4:
                self.fault = None

    def _noisy(self, series):
        chance = random.Random(self.fleet.now // QUERY_INTERVAL % 2) if self.is_calm else self.random
        series = [each._replace(value=each.value * chance.uniform(1 - _NOISE, 1 + _NOISE)) for each in series]
        return _FAULTS[self.fault](series) if self.fault else series

    def _requests(self):
        self.is_blind = bool(self.fault)
        return self._noisy(Series({"region": place}, each) for place, each in self.load.items())

    def _trips(self):
        return self._noisy(Series({"from": one, "to": other}, ms) for (one, other), ms in self.trips.items())

    def check(self):
        """After each tick. The controller's own subjects are read, since the hub may hear of a decision much later."""
        fleet = self.fleet
        for subject in fleet.controller.subjects() if fleet.controller else ():
            if subject.is_deleting:
                self.bases.pop(subject, None)  # If it is created again, it is a new workload.
            elif subject.ref.name in self.names:
                before, after = self.bases.get(subject), subject.basis
                self.bases[subject] = after
                if before and before.request:
                    self._check_change(before, after)
        total = (fleet.status("elastic") or {}).get("basis", {}).get("total")
        if total and fleet.hub.get("elastic") and total != self.storm.asked["elastic"][-1][0]:
            assert _LEAST <= total <= _MOST, f"a total of {total} is out of bounds"
            self.storm.ask("elastic", total)

    def _check_change(self, before, after):
        has_moved = after.rebalanced_at != before.rebalanced_at
        if self.is_blind:
            held = [
                (each.measured.demand, each.measured.total) if each.measured else ({}, None) for each in (before, after)
            ]
            assert held[0] == held[1] and not has_moved, "bad data moved something"
        if has_moved and before.rebalanced_at:
            assert (after.rebalanced_at - before.rebalanced_at).total_seconds() >= _PAUSE, "it moved too soon"

    def calm_down(self):
        """The noise goes on, but repeats itself: a load on the edge of the tolerance could cross it at any time."""
        self.fault, self.is_calm = None, True

    def check_the_end(self):
        for _ in range(12 if self.names else 0):
            notes = len(self.fleet.notes)
            self.storm.wait(4 * QUERY_INTERVAL)
            if len(self.fleet.notes) == notes:
                break
        whole = sum(self.load.values())
        for status in filter(None, map(self.fleet.status, self.names)):
            believed = status["basis"]["measured"]
            assert sum(abs(believed["demand"][place] - each / whole) for place, each in self.load.items()) / 2 < 0.12
            if total := believed.get("total"):
                need = min(max(whole / _PER_REPLICA, _LEAST), _MOST)
                assert 0.85 * need <= total <= math.ceil(1.15 * need)
                if abs(abs(need / total - 1) - 0.1) <= _NOISE:
                    # On the tolerance's very edge, one last step may rightly come at any time.
                    self.load = {place: each * total / need for place, each in self.load.items()}
