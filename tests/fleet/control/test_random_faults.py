"""Random faults and changes. `MOORAGE_SEEDS=3000` runs that many sequences."""

from collections import Counter

import pytest

from moorage.fleet.control import moves as keeping
from moorage.fleet.control import rollouts, subject, trial
from moorage.fleet.control.writes import HUB
from moorage.fleet.decide import anchoring, planner
from tests.fleet.control import load_causes, rollout_causes
from tests.fleet.control.illness import Illness
from tests.fleet.control.simulation import GRACE, Fleet, ref_for
from tests.support.builders import document, with_spec, workload
from tests.support.seeds import seeds
from tests.support.small_fleets import AFRESH, DELETING, app, batch_job, cluster, cron_job, database, policy, policy_for

SETTINGS = document("v1", "ConfigMap", "settings", "default", data={"a": "b"})
USES_SETTINGS = {"volumes": [{"name": "settings", "configMap": {"name": "settings"}}]}
POLICIES = {
    "weighted": {"weights": {"a": 2, "b": 1, "c": 1}},
    "homing": {"weights": {"a": 1, "b": 1, "c": 1}, "failover": {"moveBack": True}},
    "roomy": {"rollout": "OneAtATime"},
    "packed": {"fewestClusters": True},
    "hybrid": {"strategy": "Hybrid", "alpha": 0.25},
    "everywhere": {"strategy": "Replicate"},
    **load_causes.POLICIES,
    **rollout_causes.POLICIES,
}
STALE_SECONDS = 8
"""For so long, the controller may still act on what was true before."""


class Storm:
    def __init__(self, seed, *chosen):
        self.fleet = fleet = Fleet(SETTINGS, cores=dict.fromkeys("abc", 60), seed=seed, flakiness=0.1)
        self.random = fleet.random
        self.names = [*chosen, *self.random.sample(sorted(POLICIES.keys() - chosen), 2 - len(chosen))]
        self.illness = Illness(fleet, self.names, seed)
        self.asked = {name: [] for name in self.names}
        """Each count that was asked for, and until when the controller may believe in it."""
        self.died, self.job_starts, self.outlasted_grace, self.hub_back_at = {}, Counter(), set(), 0
        job = with_spec(workload("Job", "batch", 1, "1"), parallelism=2, completions=8, selector=None, replicas=None)
        fleet.put(job | {"apiVersion": "batch/v1"}, policy("batch", "Job", "batch/v1"))
        self.loads = load_causes.Loads(self, seed)
        fleet.put(*load_causes.CLUSTERS, *(policy(name, **POLICIES[name]) for name in self.names))
        self.versions = rollout_causes.Versions(self, seed, STALE_SECONDS)
        self.foreign = [fleet["a"].put(app(2, "theirs")), fleet["b"].put(SETTINGS)]
        for name in self.names:
            self.scale(name)
        fleet.observers += [self.removes_nothing_early, self.runs_jobs_once, self.waits_for_the_hub]

    def ask(self, name, count):
        history = self.asked[name]
        history[-1:] = [(each, self.fleet.now + STALE_SECONDS) for each, _ in history[-1:]]
        history.append((count, float("inf")))

    def scale(self, name):
        self.ask(name, count := self.random.randint(1, 12))
        self.fleet.put(self.versions.with_version(app(count, name, **USES_SETTINGS)))

    def strike(self):
        fleet, chosen, name = self.fleet, self.random.choice("abc"), self.random.choice(self.names)
        exists, copy = fleet.hub.get(name), fleet[chosen].get(name)
        for each, count in self.illness.strike().items():
            self.died.setdefault(each, []).append((count, fleet.now + STALE_SECONDS))
        self.loads.strike()
        self.versions.strike()
        match self.random.randrange(16):
            case 0 | 1:
                fleet.cut(chosen, silently=self.random.random() < 0.5)
            case 2:
                self.die(chosen)
            case 3:
                fleet.cut(*self.random.choice(["abc", "ab", [HUB], [HUB, *"abc"]]), silently=True)
            case 4 | 5 | 6:
                fleet.restore(*self.random.choice([[chosen], []]))
            case 7:
                fleet.restart()
            case 8:
                fleet.kill()
                self.wait(self.random.uniform(0, 5))
                fleet.restart()
            case 9 | 10:
                self.scale(name)
            case 11 if exists:
                self.ask(name, 0)
                fleet.hub.delete(name)
            case 12 if exists:
                fleet.hub.edit(name, {"spec": {"template": {"metadata": {"annotations": {"at": str(fleet.now)}}}}})
            case 13:
                fleet[chosen].is_stalled = not fleet[chosen].is_stalled
            case 14 if copy:
                fleet[chosen].edit(name, {"spec": {"replicas": copy["spec"]["replicas"] + 2}})
            case 15 if fleet[chosen].get("batch", "Job"):
                fleet[chosen].edit("batch", {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}, "Job")

    def die(self, name):
        """Unlike a partition, this takes its replicas down."""
        self.fleet.cut(name, silently=True)
        server = self.fleet[name]
        server.is_stalled = True
        for each in self.names:
            if server.get(each):
                self.died.setdefault(each, []).append((server.ready(ref_for(each)), self.fleet.now + STALE_SECONDS))
                server.edit(each, {"status": {"readyReplicas": 0}})

    def wait(self, seconds):
        fleet = self.fleet
        for _ in range(int(2 * seconds)):
            before = {name: self.shares(name) for name in self.names}
            fleet.run(0.5)
            self.illness.check()
            self.loads.check()
            self.versions.check()
            cut = {name: link.cut_at for name, link in fleet.links.items() if link.cut_at is not None}
            self.outlasted_grace.update(name for name, since in cut.items() if fleet.now >= since + GRACE - 1)
            for name in self.names:
                for member, (share, has_failed_over) in self.shares(name).items():
                    cut_at, earlier = fleet.links[member].cut_at, before[name].get(member, (0, False))
                    is_known_silent = cut_at is not None and fleet.now > max(cut_at, self.hub_back_at) + STALE_SECONDS
                    assert not (is_known_silent and share > earlier[0]), f"{member} got more of {name} while silent"
                    assert not has_failed_over or member in self.outlasted_grace, f"{member} was given up early"
            if fleet.links[HUB].cut_at is not None:
                self.hub_back_at = fleet.now

    def shares(self, name):
        entries = (self.fleet.status(name) or {}).get("clusters", ())
        return {each["name"]: (each["replicas"], each.get("failedOver", False)) for each in entries}

    def removes_nothing_early(self, write, _, ready_before):
        fleet, name = self.fleet, write.ref.name
        if name in self.names and fleet[write.cluster].ready(write.ref) < ready_before:
            # While the hub was away, what was asked before stays the latest that the controller knows.
            wanted = min(
                count for count, until in self.asked[name] if max(until, self.hub_back_at + STALE_SECONDS) >= fleet.now
            )
            unnoticed = sum(count for count, until in self.died.get(name, ()) if until >= fleet.now)
            ready = sum(each.ready(write.ref) for each in fleet.members.values())
            assert ready + unnoticed >= wanted, f"{name} has {ready} of {wanted} left after {write}"

    def runs_jobs_once(self, write, before, _):
        if write.ref.kind == "Job":
            assert before is None, write
            self.job_starts[write.cluster] += self.fleet[write.cluster].get("batch", "Job")["spec"]["completions"]
            assert self.job_starts.total() <= 8

    def waits_for_the_hub(self, write, *_):
        cut_at = self.fleet.links[HUB].cut_at
        assert cut_at is None or self.fleet.now < cut_at + STALE_SECONDS, write

    def calm_down(self):
        fleet = self.fleet
        fleet.restore()
        fleet.flakiness = 0
        self.loads.calm_down()
        self.versions.calm_down()
        for member in fleet.members.values():
            member.is_stalled = False
        self.illness.end()
        for _ in range(40):
            self.wait(GRACE)
            if self.illness.outlast_avoidance():
                continue
            settled = [self.versions.has_settled(name) for name in self.names if fleet.status(name)]
            healths = {fleet.hub.get(name, "Cluster")["status"]["health"] for name in fleet.members}
            if healths == {"Ready"} and all(settled):
                break
        self.wait(GRACE)


# The listed seeds find races that the usual ones miss.
@pytest.mark.parametrize("seed", sorted({*seeds(30), 156, 1509}))
def test_the_fleet_keeps_its_promises_and_converges(seed):
    play(Storm(seed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(12))
def test_a_bad_version_stops_at_the_canary_whatever_else_happens(seed):
    play(Storm(seed, "canaried"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (rollouts, "breach", lambda *_: "", "past the canary"),
        (trial.Version, "unpacked", lambda *_: None, "past the canary|a bad version stayed"),
    ],
    ids=["conditions always hold", "a restart forgets the good version"],
)
def test_the_invariants_notice_a_broken_roll_out(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(40):
            play(Storm(seed, "canaried"))


def play(storm):
    fleet = storm.fleet
    for _ in range(14):
        storm.wait(storm.random.choice([0.5, 1, 2, 5, 14]))
        storm.strike()
    storm.calm_down()
    storm.loads.check_the_end()

    for name in storm.names:
        wanted, running = storm.asked[name][-1][0], fleet.replicas(name)
        assert running == {member: share for member, (share, _) in storm.shares(name).items() if share}
        floor = {"everywhere": wanted, "hybrid": -(-wanted // 4)}.get(name, 0)
        assert sum(running.values()) == wanted + 2 * floor
        assert (fleet.status(name) is None) == (wanted == 0)
        for member in () if storm.versions.check_the_end(name) else running:
            assert fleet[member].get(name)["spec"]["template"] == fleet.hub.get(name)["spec"]["template"]
    users = {member for name in storm.names for member in fleet.replicas(name)}
    assert fleet.having("settings", "ConfigMap") == users | {"b"}
    assert storm.job_starts.total() == 8
    assert fleet["a"].get("theirs")["spec"] == storm.foreign[0]["spec"]
    assert fleet["b"].get("settings", "ConfigMap") == storm.foreign[1]
    writes = len(fleet.written)
    assert len(fleet.run(2 * GRACE).written) == writes


EDITS = [
    {},
    {"fewestClusters": True},
    {"weights": {"a": 1, "b": 3}},
    {"weights": {"b": 1, "c": 1}, "spread": [{"maxGroups": 1}]},
    {"bounds": [{"clusters": {"names": ["a"]}, "maxReplicas": 1}]},
    *({"clusters": {"names": list(names)}} for names in ("a", "b", "c", "ab", "bc")),
]


class DataStorm:
    """Policy edits, taints and losses, on work with claims and work that must run once. Half has leave to restart."""

    def __init__(self, seed):
        self.fleet = fleet = Fleet(*map(cluster, "abc"), cores=dict.fromkeys("abc", 60), seed=seed, flakiness=0.1)
        self.random = fleet.random
        self.held = [database(3, "held", **DELETING), batch_job(2, 8, "batch"), cron_job("billing")]
        self.free = [database(3, "free", **DELETING), batch_job(2, 8, "retry"), cron_job("report")]
        self.unwanted, self.may_collect = 0, 0
        """By how many replicas `held` was scaled down, less those that have gone, and less the claims that have."""
        self.illness = Illness(fleet, ["held", "free"], seed, "StatefulSet")
        self.reachable_since = dict.fromkeys("abc", fleet.now)
        for each in self.held + self.free:
            fleet.put(each)
            self.edit(each)
        fleet.observers += [self.abandons_no_claim, self.gives_work_once]

    def edit(self, obj):
        self.fleet.put(policy_for(obj, **self.random.choice(EDITS), **AFRESH if obj in self.free else {}))

    def scale(self, name, change):
        before = self.fleet.hub.get(name, "StatefulSet")["spec"]["replicas"]
        self.fleet.hub.edit(name, {"spec": {"replicas": max(0, before + change)}}, "StatefulSet")
        fewer = min(before, max(0, -change))
        self.unwanted, self.may_collect = self.unwanted + fewer, self.may_collect + fewer

    def strike(self):
        fleet, chosen = self.fleet, self.random.choice("abc")
        self.illness.strike()
        match self.random.randrange(12):
            case 0 | 1 | 2:
                for each in self.random.sample(self.held + self.free, 4):
                    self.edit(each)
            case 3 | 4:
                taints = [{"key": "closed", "effect": self.random.choice(["NoExecute", "NoSchedule"])}]
                fleet.put(cluster(chosen, taints=self.random.choice([taints, taints, []])))
            case 5 | 6:
                fleet.cut(chosen, silently=self.random.random() < 0.5)
            case 7 | 8:
                fleet.restore()
            case 9:
                fleet.restart()
            case 10:
                self.scale("held", self.random.choice([-2, -1, 1, 3]))
            case 11:
                self.scale("free", 2)

    def wait(self, seconds):
        fleet = self.fleet
        for _ in range(int(2 * seconds)):
            fleet.run(0.5)
            self.illness.check()
            for name, member in fleet.members.items():
                if fleet.links[name].cut_at is not None:
                    self.reachable_since[name] = fleet.now
                while member.collected:
                    claim = member.collected.pop()
                    self.may_collect -= 1
                    assert "held" in claim and self.may_collect >= 0, f"{claim} was deleted in {name}"
            for name in ("billing", "report"):
                assert len(self.reachable(name, "CronJob", 2 * STALE_SECONDS)) <= 1, f"{name} runs twice"

    def reachable(self, name, kind, seconds):
        """The copies in the members that have answered for so long."""
        fleet = self.fleet
        answering = (each for each in fleet.having(name, kind) if fleet.links[each].cut_at is None)
        return [fleet[each].get(name, kind) for each in answering if fleet.now >= self.reachable_since[each] + seconds]

    def abandons_no_claim(self, write, before, _):
        if write.ref.name == "held" and before:
            after = self.fleet.replicas("held", "StatefulSet").get(write.cluster, 0)
            self.unwanted -= max(0, before["spec"]["replicas"] - after)
            assert self.unwanted >= 0, f"a claim was abandoned by {write}"

    def gives_work_once(self, write, before, _):
        name, kind = write.ref.name, write.ref.kind
        if before is None and kind in ("Job", "CronJob"):
            fleet, new = self.fleet, self.fleet[write.cluster].get(name, kind)
            # Without leave, not even a member that is cut off is replaced.
            everywhere = [fleet[each].get(name, kind) for each in fleet.having(name, kind)]
            copies = self.reachable(name, kind, STALE_SECONDS) if name in ("retry", "report") else everywhere
            work = [each["spec"].get("completions", 8) for each in (new, *copies) if each is not new]
            assert sum(work) + new["spec"].get("completions", 8) <= 8, f"{name} runs twice after {write}"

    def play(self):
        fleet = self.fleet
        self.wait(5)
        for _ in range(12):
            self.strike()
            self.wait(self.random.choice([0.5, 2, 5, 14]))
        fleet.restore()
        fleet.flakiness = 0
        self.illness.end()
        fleet.put(
            *map(cluster, "abc"), *map(policy_for, self.held), *(policy_for(each, **AFRESH) for each in self.free)
        )
        for _ in range(40):
            self.wait(GRACE)
            if self.illness.outlast_avoidance():
                continue
            if {fleet.hub.get(name, "Cluster")["status"]["health"] for name in fleet.members} == {"Ready"}:
                break
        self.wait(GRACE)
        return fleet


@pytest.mark.parametrize("seed", seeds(12))
def test_no_claim_is_lost_and_nothing_runs_twice(seed):
    fleet = DataStorm(seed).play()

    for name in ("held", "free"):
        asked = fleet.hub.get(name, "StatefulSet")["spec"]["replicas"]
        assert sum(fleet.replicas(name, "StatefulSet").values()) == asked
        assert fleet.status(name, "StatefulSet")["reason"] == "Settled"
    assert [len(fleet.having(name, "CronJob")) for name in ("billing", "report")] == [1, 1]
    for name in ("batch", "retry"):
        assert sum(fleet[each].get(name, "Job")["spec"]["completions"] for each in fleet.having(name, "Job")) == 8
    writes = len(fleet.written)
    assert len(fleet.run(2 * GRACE).written) == writes


SABOTAGE = {
    "replicas leave their claims": (anchoring, "objection", lambda *_: "", "was abandoned"),
    "a move lets claims be collected": (keeping, "endangered", lambda *_: (), "was deleted"),
    "a CronJob is copied like a ConfigMap": (planner.once, "has_one_home", lambda *_: False, "runs twice"),
    "a member that returns keeps its work": (subject.Subject, "may_not_overlap", False, "runs twice"),
}


@pytest.mark.parametrize(("owner", "name", "broken", "complaint"), SABOTAGE.values(), ids=list(SABOTAGE))
def test_the_invariants_notice_a_broken_controller(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(12):
            DataStorm(seed).play()
