"""A seed's small cluster and its change, drawn so that what is compared depends on no tie and no race.

Which node a pod gets is a tie, so it must not matter. Each workload asks for a resource of its own, and the pods that
it makes at one time have one size, so any placement leaves room for as many. Nodes are closed before anything moves, so
no new pod is hit by the drain or the loss. Where pods of two sorts would race for the last room, `_Draw.is_roomy` gives
room for all: those cases then turn on budgets, order, volumes, or a template that fits nowhere.
"""

import random
from dataclasses import dataclass, field

from moorage.sandbox.kubelet import RUN_TIME
from tests.support.builders import ZONE, claim, document, node, repelled_by, spread, term

SEED = "seed"
REVISION = "revision"
"""A label of every template: "old" in the dump, and "new" once the change has edited it."""
UNREACHABLE = "node.kubernetes.io/unreachable"
RESOURCES = {"cpu": "", "memory": "Gi", "ephemeral-storage": "Gi"}
KINDS = {"Deployment": 6, "StatefulSet": 6, "Job": 4, "DaemonSet": 2, "ReplicaSet": 1, "Pod": 1}
ROOMY, TOO_LARGE = 40, 50


@dataclass
class Scenario:
    seed: int
    nodes: list = field(default_factory=list)
    namespaces: list = field(default_factory=list)
    rules: list = field(default_factory=list)
    """Quotas and LimitRanges, which are there before any pod."""
    workloads: list = field(default_factory=list)
    budgets: list = field(default_factory=list)
    unready: dict = field(default_factory=dict)
    """By workload, which of its running pods fails its probe."""
    new_rules: list = field(default_factory=list)
    edits: list = field(default_factory=list)
    growth: list = field(default_factory=list)
    """With the two before it, the change's manifests, in the stages in which they reach the cluster."""
    lose: list = field(default_factory=list)
    drain: list = field(default_factory=list)

    @property
    def manifests(self):
        return [*self.new_rules, *self.edits, *self.growth]


def units(quantity):
    return int(quantity.removesuffix("Gi"))


def scenario(seed):
    rng, made = random.Random(seed), Scenario(seed)
    names = [f"s{seed}-n{index}" for index in range(rng.randint(3, 5))]
    made.nodes = [
        node(name, zone="ab"[index % 2], labels={SEED: str(seed)}, resources=dict.fromkeys(RESOURCES, "0"))
        for index, name in enumerate(names)
    ]
    theme = rng.choices([_apart, _sharing_a_budget, _sharing_room], [6, 1, 1])[0]
    if theme is not _sharing_room:
        lost, drained = rng.choice([(0, 0), (0, 0), (0, 1), (0, 1), (0, 2), (1, 0), (2, 0), (1, 1), (1, 1)])
        struck = rng.sample(names, lost + drained)
        made.lose, made.drain = sorted(struck[:lost]), sorted(struck[lost:])
    theme(rng, made)
    return made


def _apart(rng, made):
    """Workloads that have only the nodes in common."""
    for index, resource in enumerate(RESOURCES):
        [kind] = rng.choices(list(KINDS), KINDS.values())
        draw = _Draw(rng, made, f"w{index}", f"s{made.seed}-w{index}", kind, resource)
        draw.features()
        draw.change()
        draw.room()
        draw.rules()
        draw.budgets({"app": draw.name})
        draw.add()


def _sharing_a_budget(rng, made):
    for index, resource in enumerate(RESOURCES):
        draw = _Draw(rng, made, f"w{index}", f"s{made.seed}", rng.choice(["Deployment", "StatefulSet"]), resource)
        draw.count = draw.new_count = rng.randint(1, 2)
        draw.is_roomy = True
        draw.scale(rng.randint(0, 3))
        draw.room()
        draw.add()
    draw.budgets({SEED: str(made.seed)}, most=6)


def _sharing_room(rng, made):
    """One workload gives room back, and another needs some."""
    giver = _Draw(rng, made, "w0", f"s{made.seed}", rng.choice(["Deployment", "StatefulSet", "Job"]), "cpu")
    taker = _Draw(rng, made, "w1", f"s{made.seed}", rng.choice(["Deployment", "StatefulSet"]), "cpu")
    giver.scale(rng.randrange(giver.count))
    if rng.random() < 0.5:
        taker.scale(taker.count + rng.randint(1, 4))
    else:
        taker.edit(1)
    giver.offer(_dealt(rng, giver.count + taker.count + rng.randint(0, 1), len(made.nodes)))
    giver.add()
    taker.add()


def _dealt(rng, cards, hands):
    dealt = rng.choices(range(hands), k=cards)
    return [dealt.count(each) for each in range(hands)]


class _Draw:
    """One workload, before and after the change. Sizes are in units of its resource."""

    def __init__(self, rng, made, name, namespace, kind, resource):
        self.rng, self.made, self.name, self.namespace = rng, made, name, namespace
        self.kind, self.resource = kind, resource
        self.is_disrupted = bool(made.lose or made.drain)
        # A Job waits twice as long after each failure, so it has few pods.
        self.count = self.new_count = {"Job": rng.randint(1, 3), "Pod": 1}.get(kind) or rng.randint(2, 5)
        self.size = self.new_size = 1
        self.spec, self.new_spec, self.pod = self._strategy(), {}, {}
        self.is_edited = self.is_new = self.is_roomy = self.is_stuck = self.is_sized_by_default = False
        if all(each["metadata"]["name"] != namespace for each in made.namespaces):
            made.namespaces.append(document("v1", "Namespace", namespace, labels={SEED: str(made.seed)}))

    def _chance(self, probability):
        return self.rng.random() < probability

    def _strategy(self):
        choice = self.rng.choice
        if self.kind == "Deployment":
            surge, unavailable = choice([("25%", "25%"), (1, 0), (0, 1), (1, 1), (2, 0), ("50%", "50%"), (0, "10%")])
            rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
            return {"strategy": {"type": "Recreate"} if self._chance(0.15) else rolling}
        if self.kind == "StatefulSet":
            rolling = {"type": "RollingUpdate", "rollingUpdate": {"partition": choice([0, 0, 0, 1, 2])}}
            return {
                "podManagementPolicy": choice(["OrderedReady", "OrderedReady", "Parallel"]),
                "updateStrategy": {"type": "OnDelete"} if self._chance(0.15) else rolling,
                "ordinals": {"start": choice([0, 0, 0, 0, 1])},
            }
        if self.kind == "DaemonSet":
            surge, unavailable = choice([(0, 1), (0, 2), (0, "50%"), (1, 0)])
            rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
            return {"updateStrategy": {"type": "OnDelete"} if self._chance(0.15) else rolling}
        return self._failure_rules() if self.kind == "Job" else {}

    def _failure_rules(self):
        spec = {"backoffLimit": self.rng.choice([0, 0, 1, 2, 6])}
        if self._chance(0.2):
            spec = {"completionMode": "Indexed", "completions": self.count}
            spec["backoffLimitPerIndex"] = self.rng.randint(0, 1)
            spec |= {"maxFailedIndexes": self.rng.randint(0, 1)} if self._chance(0.5) else {}
        elif self._chance(0.5):
            spec |= {
                "completionMode": self.rng.choice(["Indexed", "NonIndexed"]),
                "completions": self.rng.randint(2, 3),
            }
        if action := self.rng.choice([None, None, None, "Ignore", "FailJob", "Count"]):
            spec["podFailurePolicy"] = {
                "rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]
            }
        return spec

    def features(self):
        self.is_roomy = self._chance(0.25)
        self.size = self.new_size = self.rng.choice([1, 1, 2])
        if self.kind == "StatefulSet" and self._chance(0.3):
            # A volume ties its pod to a zone, which makes it another sort of pod than one that has none yet.
            self.spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]
            self.is_roomy = True
        elif self.kind in ("Deployment", "StatefulSet") and self.made.lose and self._chance(0.25):
            self.is_stuck = True
        if self.kind != "Pod" and not self.is_stuck and self._chance(0.2):
            self.made.unready[self.name] = self.rng.randrange(5)

    def change(self):
        changes = {
            "Deployment": ["scale", "edit", "edit", "both", "pause"],
            "StatefulSet": ["scale", "edit", "edit", "both"],
            "ReplicaSet": ["scale", "edit"],
            "DaemonSet": ["edit", "edit", "move"],
            "Job": ["scale", "suspend", "resume"],
            "Pod": [],
        }[self.kind]
        change = self.rng.choice([*changes, "install" if changes else None, *[None] * 3 * self.is_disrupted])
        if change in ("scale", "both"):
            self.scale(self.rng.randint(0, 3 if self.kind == "Job" else 6))
        if change in ("edit", "both", "pause"):
            self.edit(self.rng.choice([self.size, self.size, 1, 2, 3, TOO_LARGE]))
        if change == "pause":
            self.new_spec["paused"] = True
        if change == "move":
            self.edit(self.size)
            self.new_spec["template"] = {ZONE: "a"}
        if change in ("suspend", "resume"):
            self.spec["suspend"], self.new_spec["suspend"] = change == "resume", change == "suspend"
        if change == "install":
            self.is_new = True
            self.made.unready.pop(self.name, None)

    def scale(self, count):
        # Which pods a Job gives up is a tie, and decides how many are hit.
        if not (self.kind == "Job" and self.is_disrupted and 0 < count < self.count):
            self.new_count = count

    def edit(self, size):
        made, strategy = self.made, self.spec.get("updateStrategy", {})
        if made.lose and self.kind != "ReplicaSet" and strategy.get("type") != "OnDelete":
            # A roll-out that cannot end leaves a StatefulSet or a DaemonSet as far as it had come when the node went.
            if self.is_stuck or "volumeClaimTemplates" in self.spec:
                return
            size = size if self.kind == "Deployment" else min(size, 3)
            self.is_roomy = True
        is_mixed = made.drain and strategy.get("rollingUpdate", {}).get("partition")
        self.is_roomy |= bool(is_mixed or self.new_count > self.count)
        self.is_edited, self.new_size = True, size

    def room(self):
        nodes, rng = len(self.made.nodes), self.rng
        if self.is_roomy or self.kind == "Pod":
            return self.offer([ROOMY] * nodes)
        if self.kind == "DaemonSet" and self.is_edited:
            # The controller takes the nodes in no order, so they are all alike.
            return self.offer([self.size + rng.randint(0, 2)] * nodes)
        # An old pod that is pending would race with the new ones.
        slots = self.count + rng.randint(0 if self.is_edited else -1, 2)
        if self.kind != "DaemonSet" and slots <= nodes and self._chance(0.3):
            self.pod["affinity"] = repelled_by(term(self.name))
            return self.offer(rng.sample([3] * slots + [0] * (nodes - slots), nodes))
        if self.kind != "DaemonSet" and not (self.is_disrupted or self.is_edited) and self.new_count >= self.count:
            # While pods only come, a spread ends alike in any order.
            self.pod["topologySpreadConstraints"] = [spread(self.name, max_skew=rng.randint(1, 2))]
        return self.offer([each * self.size + rng.randrange(self.size) for each in _dealt(rng, slots, nodes)])

    def offer(self, amounts):
        for each, amount in zip(self.made.nodes, amounts, strict=True):
            each["status"]["allocatable"][self.resource] = self._quantity(amount)

    def rules(self):
        if self.kind == "Pod" or (self.is_edited and (self.is_disrupted or self.is_roomy or self.kind == "DaemonSet")):
            # Old and new pods would race for the quota that an eviction frees.
            return
        if self._chance(0.3):
            self._quota()
        elif not self.is_edited and self.kind != "DaemonSet" and self._chance(0.2):
            self._limit_range()

    def _quota(self):
        by_count = self._chance(0.5)

        def quota(pods):
            hard = {"pods": str(pods)} if by_count else {f"requests.{self.resource}": self._quantity(pods * self.size)}
            return self._document("v1", "ResourceQuota", self.name, {"hard": hard})

        pods = len(self.made.nodes) if self.kind == "DaemonSet" else self.count
        before = pods + self.rng.randint(0 if self.is_edited or self.kind == "DaemonSet" else -1, 1)
        after = max(0, before + self.rng.randint(-2, 2))
        if self.kind == "DaemonSet" or (self.is_edited and after < pods):
            # Which nodes get the last of a quota is a tie.
            after = before
        if self._chance(0.8):
            self.made.rules.append(quota(before))
            if after != before:
                (self.made.growth if after > before else self.made.new_rules).append(quota(after))
        else:
            self.made.new_rules.append(quota(after))

    def _limit_range(self):
        def limit_range(**sizes):
            limits = {name: {self.resource: self._quantity(size)} for name, size in sizes.items()}
            return self._document("v1", "LimitRange", self.name, {"limits": [{"type": "Container", **limits}]})

        self.is_sized_by_default = self._chance(0.7)
        if self.is_sized_by_default:
            self.made.rules.append(limit_range(defaultRequest=self.size))
            self.made.new_rules.append(limit_range(defaultRequest=self.size + 1))
        else:
            self.made.new_rules.append(limit_range(min=2))

    def budgets(self, labels, most=None):
        rng, most = self.rng, most or self.count

        def budget(name, key):
            amount = rng.choice([0, 1, 1, 2, "25%", "50%"] if key == "maxUnavailable" else counts)
            spec = {"selector": {"matchLabels": labels}, key: amount, "unhealthyPodEvictionPolicy": policy}
            return self._document("policy/v1", "PodDisruptionBudget", name, spec)

        if not self.made.drain or self._chance(0.2):
            return
        counts = [1, max(most - 2, 0), most - 1, most - 1, most, "50%", "100%"]
        key = rng.choice(["minAvailable", "maxUnavailable"])
        policy = rng.choice(["IfHealthyBudget", "IfHealthyBudget", "AlwaysAllow"])
        for stage in rng.choice([["budgets"], ["budgets"], ["budgets", "new_rules"], ["new_rules"]]):
            getattr(self.made, stage).append(budget(self.name, key))
        if self._chance(0.05):
            self.made.budgets.append(budget(f"{self.name}-too", key))

    def add(self):
        old = self._workload(self.count, self.size, "old", {})
        new = self._workload(self.new_count, self.new_size, "new" if self.is_edited else "old", self.new_spec)
        if not self.is_new:
            self.made.workloads.append(old)
        if self.is_new or new != old:
            only_grows = self.is_new or (self.new_count > self.count and not self.is_edited)
            (self.made.growth if only_grows else self.made.edits).append(new)

    def _workload(self, count, size, revision, changes):
        labels = {SEED: str(self.made.seed), "app": self.name}
        changes = dict(changes)
        requests = {} if self.is_sized_by_default else {self.resource: self._quantity(size)}
        pod = {
            "containers": [
                {"name": "main", "image": f"example.com/app:{revision}", "resources": {"requests": requests}}
            ],
            "nodeSelector": {SEED: labels[SEED], **changes.pop("template", {})},
            **self.pod,
        }
        if self.kind != "DaemonSet":
            # Without the five minutes that Kubernetes waits by default.
            patience = {} if self.is_stuck else {"tolerationSeconds": 0}
            pod["tolerations"] = [{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", **patience}]
        template = {"metadata": {"labels": labels | {REVISION: revision}}, "spec": pod}
        if self.kind == "Pod":
            return self._document("v1", "Pod", self.name, pod, template["metadata"]["labels"])
        spec = {"template": template, **self.spec, **changes}
        if self.kind == "Job":
            pod["restartPolicy"] = "Never"
            template["metadata"]["annotations"] = {RUN_TIME: "24h"}
            return self._document("batch/v1", "Job", self.name, spec | {"parallelism": count})
        spec |= {"selector": {"matchLabels": labels}} | ({} if self.kind == "DaemonSet" else {"replicas": count})
        return self._document("apps/v1", self.kind, self.name, spec)

    def _document(self, version, kind, name, spec, labels=None):
        return document(version, kind, name, self.namespace, labels or {SEED: str(self.made.seed)}, spec=spec)

    def _quantity(self, amount):
        return f"{amount}{RESOURCES[self.resource]}" if amount else "0"
