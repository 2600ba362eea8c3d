"""For the random faults: replicas that crash and nodes that die, in members that go on answering."""

import math
import random

from tests.fleet.control.simulation import GRACE, ref_for

LONGEST_AVOIDANCE = 32 * 600


class Illness:
    def __init__(self, fleet, names, seed, kind="Deployment"):
        self.fleet, self.names, self.kind, self.random = fleet, names, kind, random.Random(f"illness {seed}")
        self.unready_since, self.was_unready_for_long, self.limits = {}, set(), {}

    def strike(self):
        """Returns how many ready replicas of each workload it takes down."""
        server, name = self.fleet[self.random.choice("abc")], self.random.choice(self.names)
        ready = {each: server.ready(ref_for(each, self.kind)) for each in self.names}
        match self.random.randrange(8):
            case 0:
                server.kill_nodes()
                return ready
            case 1 | 2:
                server.healthy[name] = self.random.choice([0, 0, 1, 2])
                return {name: max(0, ready[name] - server.healthy[name])}
            case 3 | 4:
                self.cure(server)
        return {}

    def cure(self, server):
        server.healthy.clear()
        if server.are_nodes_dead:
            server.kill_nodes(are_dead=False)

    def end(self):

        for server in self.fleet.members.values():
            self.cure(server)

    def outlast_avoidance(self):
        statuses = (self.fleet.status(name, self.kind) or {} for name in self.names)
        if is_remembered := any(each.get("basis", {}).get("evictions") for each in statuses):
            self.fleet.now += LONGEST_AVOIDANCE
        return is_remembered

    def check(self):
        """After each tick."""
        fleet = self.fleet
        for name in self.names:
            for member, server in fleet.members.items():
                copy, key = server.get(name, self.kind), (name, member)
                if not copy or (server.ready(ref_for(name, self.kind)) >= copy["spec"]["replicas"]):
                    self.unready_since.pop(key, None)
                # The controller's watch may miss a short recovery, and lags behind the first failure.
                elif fleet.now >= self.unready_since.setdefault(key, fleet.now) + GRACE / 2:
                    self.was_unready_for_long.add(key)
            status = fleet.status(name, self.kind) or {}
            shares = {each["name"]: each["replicas"] for each in status.get("clusters", ())}
            limits = {
                each["name"]: each["keeps"] for each in status.get("basis", {}).get("evictions", ()) if "keeps" in each
            }
            before = self.limits.get(name, {})
            for member, keeps in limits.items():
                assert (name, member) in self.was_unready_for_long, f"{name} left {member} too early"
                assert shares.get(member, 0) <= max(keeps, before.get(member, math.inf)), (
                    f"{name} went back to {member}"
                )
            self.limits[name] = {member: shares.get(member, 0) for member in limits}
