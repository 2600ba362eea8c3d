"""Random queues of Kueue's with running and waiting jobs, as Kueue takes them and as Moorage does.

Every pair of a pool and a GPU model has a node that holds all, so quota alone decides. An outcome is text: the flavors
of each waiting job's pod sets, or `-` if it waits, and then the jobs that are evicted.
"""

from collections import Counter
from random import Random
from typing import NamedTuple

from tests.support.builders import GPU, REQUIRED, document, node, with_metadata
from tests.support.job_sets import job_set
from tests.support.kueue import GROUP, VERSION

POOL, MODEL = "example.com/pool", "example.com/model"
POOLS, MODELS = ("reserved", "spot", "old"), ("small", "large")
PRIORITIES = {"low": 10, "mid": 100, "high": 1000}
SHARING = {"classic": (), "fair": ("LessThanOrEqualToFinalShare", "LessThanInitialShare")}
TOLERATION = {"key": "shaky", "operator": "Exists"}


class PodSet(NamedTuple):
    name: str
    count: int
    requests: dict
    rules: dict

    @property
    def template(self):
        resources = {"requests": self.requests, "limits": self.requests}
        container = {"name": "main", "image": "work", "resources": resources}
        return {"spec": {"restartPolicy": "Never", "containers": [container], **self.rules}}


class Job(NamedTuple):
    name: str
    queue: str
    priority: str
    pod_sets: list
    made: int
    """In seconds. No two waiting jobs are made in the same."""
    flavors: dict | None = None
    """By resource, if it runs."""
    admitted: int = 0


class Case:
    """Its name is `SHARING-KIND-SEED`. Of the kind `one` a single job waits, and of `line` several, which evict none.

    Names of what has no namespace start with `prefix`, so that many cases can share a control plane.
    """

    def __init__(self, name, prefix=""):
        sharing, kind, _ = name.split("-")
        self.name, self.prefix, self.namespace = name, prefix, f"{prefix}ml"
        self.strategies, self._evicts, self._random = SHARING[sharing], kind == "one", Random(name)
        self._pools = POOLS[: self._random.choice((1, 2, 2, 3))]
        apart = self._random.random() < 0.4
        self._groups = [(["cpu"], self._pools), ([GPU], MODELS)] if apart else [(["cpu", GPU], self._pools)]
        self._room, self._listed = Counter(), {}
        self.flavors = [self._flavor(flavor) for _, flavors in self._groups for flavor in flavors]
        self.queues = self._tree()
        self.waiting = [self._waiting(index) for index in range(1 if self._evicts else self._random.randint(3, 6))]
        self.running = self._running()

    def for_moorage(self):
        room = {"cpu": "512", "resources": {GPU: "256"}}
        objects = [node(f"{a}.{b}", labels={POOL: a, MODEL: b}, **room) for a in self._pools for b in MODELS]
        objects += [document(VERSION, "WorkloadPriorityClass", name, value=n) for name, n in PRIORITIES.items()]
        if self.strategies:
            sharing = {"preemptionStrategies": list(self.strategies)}
            objects.append({"apiVersion": f"config.{VERSION}", "kind": "Configuration", "fairSharing": sharing})
        objects += self.flavors + self.queues
        for job in self.running:
            objects += self._as_running(job)
        return objects + [self._owner(job, suspend=True) for job in self.waiting]

    def workload(self, job):
        pod_sets = [{"name": each.name, "count": each.count, "template": each.template} for each in job.pod_sets]
        spec = {"queueName": job.queue, "priority": PRIORITIES[job.priority], "podSets": pod_sets}
        made = document(VERSION, "Workload", job.name, self.namespace, spec=spec)
        if job.flavors is None:
            return made
        [pods] = job.pod_sets
        granted = {"name": pods.name, "count": pods.count}
        granted["flavors"] = {resource: self.prefix + job.flavors[resource] for resource in pods.requests}
        granted["resourceUsage"] = {resource: str(int(n) * pods.count) for resource, n in pods.requests.items()}
        since = {"status": "True", "message": "", "lastTransitionTime": _time(100 + job.admitted)}
        conditions = [{"type": kind, "reason": kind, **since} for kind in ("QuotaReserved", "Admitted", "PodsReady")]
        admission = {"clusterQueue": self.prefix + job.queue, "podSetAssignments": [granted]}
        return made | {"status": {"admission": admission, "conditions": conditions}}

    def outcome(self, flavors_of, evicted):
        """`flavors_of` a job and a pod set are by resource, or None."""

        def told(job):
            granted = [flavors_of(job, each) for each in job.pod_sets]
            return ",".join("+".join(dict.fromkeys(map(each.get, sorted(each)))) if each else "-" for each in granted)

        return " ".join([*map(told, self.waiting), *sorted(evicted)])

    def outcome_of_plan(self, plan):
        def flavors_of(job, pod_set):
            start = f"{job.name}-{pod_set.name}-" if len(job.pod_sets) > 1 else f"{job.name}-"
            hosts = [pod.node for pod in plan.pods if pod.name.startswith(start)]
            assert len(hosts) == pod_set.count
            return {resource: self._flavor_on(hosts, resource) for resource in pod_set.requests} if any(hosts) else None

        claimants = [pod for pod in plan.pods if pod.name.startswith("w")]
        victims = {victim.split("/")[1].split("-")[0] for pod in claimants for victim in pod.victims}
        return self.outcome(flavors_of, victims)

    def _flavor_on(self, hosts, resource):
        part = 1 if resource == GPU and len(self._groups) > 1 else 0
        return "/".join(sorted({host.split(".")[part] if host else "none" for host in hosts}))

    def _chance(self, probability):
        return self._random.random() < probability

    def _flavor(self, name):
        spec = {"nodeLabels": {POOL if name in POOLS else MODEL: name}}
        if self._chance(0.2):
            effect = self._random.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))
            spec["nodeTaints"] = [{"key": "shaky", "effect": effect}]
            spec["tolerations"] = [TOLERATION] if self._chance(0.25) else []
        return document(VERSION, "ResourceFlavor", self.prefix + name, spec=spec)

    def _tree(self):
        pick, nested = self._random.choice, self._chance(0.5)
        objects = [document("v1", "Namespace", self.namespace, labels={"team": "ml"})]
        if self._chance(0.25):
            objects.append(self._member("Cohort", "org", None, self._holdings("org", 1, limited=False)))
        for name in ("east", "west") if nested else ():
            holdings = self._holdings(name, pick((0, 1)), limited=True) if self._chance(0.4) else {}
            objects.append(self._member("Cohort", name, "org", holdings))
        self._teams = ["a", "b", "c", "d", "e"][: self._random.randint(2, 5)]
        for name in self._teams:
            parent = None if self._chance(0.05) else pick(("east", "west") * 2 + ("org",)) if nested else "org"
            spec = self._holdings(name, 2, limited=parent is not None) | self._policies()
            objects.append(self._member("ClusterQueue", name, parent, spec))
            spec = {"clusterQueue": self.prefix + name, "stopPolicy": "Hold" if self._chance(0.02) else "None"}
            objects.append(document(VERSION, "LocalQueue", name, self.namespace, spec=spec))
        return objects

    def _member(self, kind, name, parent, spec):
        if parent:
            spec["parentName" if kind == "Cohort" else "cohortName"] = self.prefix + parent
        if self.strategies:
            spec["fairSharing"] = {"weight": self._random.choice(("0", "500m", "1", "1", "1", "2", "3"))}
        return document(VERSION, kind, self.prefix + name, spec=spec)

    def _holdings(self, owner, scale, limited):
        def quota(flavor, resource):
            nominal = scale * (self._random.randint(2, 5) if resource == "cpu" else self._random.choice((0, 1, 2, 2)))
            self._room[flavor, resource] += nominal
            limits = {"borrowingLimit": self._random.randint(0, 6), "lendingLimit": self._random.randint(0, nominal)}
            kept = {key: amount for key, amount in limits.items() if limited and self._chance(0.15)}
            return {"name": resource, "nominalQuota": nominal, **kept}

        groups = []
        for resources, flavors in self._groups:
            listed = [each for index, each in enumerate(flavors) if index == 0 or self._chance(0.9)]
            self._random.shuffle(listed)
            self._listed |= {(owner, resource): listed for resource in resources}
            rows = [{"name": self.prefix + f, "resources": [quota(f, each) for each in resources]} for f in listed]
            groups.append({"coveredResources": resources, "flavors": rows})
        return {"resourceGroups": groups}

    def _policies(self):
        pick = self._random.choice
        fungibility = {key: pick(("MayStopSearch", "TryNextFlavor")) for key in ("whenCanBorrow", "whenCanPreempt")}
        if "MayStopSearch" not in fungibility.values():
            fungibility["preference"] = pick(("BorrowingOverPreemption", "PreemptionOverBorrowing"))
        spec = {"flavorFungibility": fungibility, "queueingStrategy": pick(("BestEffortFIFO",) * 2 + ("StrictFIFO",))}
        spec["namespaceSelector"] = {"matchLabels": {"team": "web" if self._chance(0.03) else "ml"}}
        spec["stopPolicy"] = "Hold" if self._chance(0.06) else "None"
        if self._evicts:
            reclaim = pick(("Never", "LowerPriority", "Any", "Any", "Any"))
            within = pick(("Never", "LowerPriority", "LowerOrNewerEqualPriority"))
            spec["preemption"] = {"reclaimWithinCohort": reclaim, "withinClusterQueue": within}
            if reclaim != "Never" and not self.strategies and self._chance(0.45):
                threshold = pick(({}, {"maxPriorityThreshold": 10}))
                spec["preemption"]["borrowWithinCohort"] = {"policy": "LowerPriority", **threshold}
        return spec

    def _pod_set(self, name, rules):
        gpus = self._random.choice((0, 1, 1, 1))
        requests = {"cpu": str(self._random.randint(1, 3))} | ({GPU: str(gpus)} if gpus else {})
        return PodSet(name, self._random.choice((1, 1, 2, 2, 3)), requests, rules)

    def _rules(self):
        pick, rules = self._random.choice, {"tolerations": [TOLERATION]} if self._chance(0.5) else {}
        key, values = pick(((POOL, self._pools), (MODEL, MODELS)))
        if self._chance(0.1):
            rules["nodeSelector"] = {key: pick(values)}
        elif self._chance(0.1):
            rule = {"key": key, "operator": pick(("In", "NotIn")), "values": [pick(values)]}
            rules["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}}
        return rules

    def _waiting(self, index):
        names = ("head", "rest") if self._chance(0.3) else ("main",)
        priority = self._random.choice(("mid", "high", "high") if self._evicts else ("low", "mid", "mid"))
        pod_sets = [self._pod_set(name, self._rules()) for name in names]
        return Job(f"w{index}", self._random.choice(self._teams), priority, pod_sets, made=1 + index)

    def _running(self):
        """Within the sum of the quotas, and at times beyond a limit, as after a quota was cut."""
        pick, jobs = self._random.choice, []
        busy = self._teams + [pick(self._teams)] * 3
        for index in range(25 if self._evicts else self._random.randint(0, 10)):
            queue, pods, flavors = pick(busy), self._pod_set("main", {}), {}
            for resources, _ in self._groups:
                flavors |= dict.fromkeys(resources, pick(self._listed[queue, resources[0]]))
            usage = Counter({(flavors[name], name): int(n) * pods.count for name, n in pods.requests.items()})
            if usage <= self._room:
                self._room -= usage
                made = 2 if self._evicts and self._chance(0.3) else 0
                jobs.append(Job(f"r{index}", queue, pick(("low", "low", "mid", "high")), [pods], made, flavors, index))
        return jobs

    def _owner(self, job, suspend):
        specs = {each.name: {"parallelism": each.count, "template": each.template} for each in job.pod_sets}
        if len(specs) == 1:
            made = document("batch/v1", "Job", job.name, self.namespace, spec=specs["main"] | {"suspend": suspend})
        else:
            roles = [
                {"name": name, "template": {"spec": spec | {"completions": spec["parallelism"]}}}
                for name, spec in specs.items()
            ]
            made = job_set(*roles, name=job.name, namespace=self.namespace, suspend=suspend)
        labels = {f"{GROUP}/queue-name": job.queue, f"{GROUP}/priority-class": job.priority}
        return with_metadata(made, labels=labels, uid=job.name, creationTimestamp=_time(job.made))

    def _as_running(self, job):
        [pods] = job.pod_sets
        owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": job.name, "controller": True}]
        host = f"{job.flavors['cpu']}.{job.flavors[GPU] if len(self._groups) > 1 else MODELS[0]}"
        spec, status = pods.template["spec"] | {"nodeName": host}, {"phase": "Running"}
        owned = [self.workload(job)]
        owned += [
            document("v1", "Pod", f"{job.name}-{index}", self.namespace, spec=spec, status=status)
            for index in range(pods.count)
        ]
        owned = [with_metadata(each, ownerReferences=owners, creationTimestamp=_time(job.made)) for each in owned]
        return [self._owner(job, suspend=False) | {"status": {"active": pods.count}}, *owned]


def _time(seconds):
    return f"2026-01-01T00:{seconds // 60:02}:{seconds % 60:02}Z"
