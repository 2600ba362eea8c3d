"""A tenant is a namespace with one application in it. Its style says what the application asks of the scheduler."""

import json
from collections.abc import Iterator, Sequence
from random import Random

from benchmarks.soak.marks import (
    CEILINGS,
    COSCHEDULING_GROUP,
    GANG_SIZE,
    QUOTA,
    STATIC,
    VOLCANO_GROUP,
)
from benchmarks.workloads import Object
from moorage.sandbox.kubelet import STOP_DELAY
from moorage.sandbox.provisioner import PROVISIONER
from tests.support import builders, live_queues
from tests.support.builders import document, with_metadata
from tests.support.gang_builders import coscheduling_group, hard, pod_group
from tests.support.live import NAME

URGENT = "urgent"
STYLES = (
    *("plain", "volcano", "repelled", "claims", "selective", "static volumes", "coscheduling", "kueue", "device"),
    *("urgent", "replicated", "port", "claiming gang", "spread", "provisioned volumes", "kai", "misfit"),
)
_PODS = 6
_DRIVER, _DEVICES = "gpu.example.com", "resource.k8s.io/v1"


def slice_of(node: str) -> Object:
    """The node's one device."""
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": _DRIVER, "nodeName": node, "pool": pool, "devices": [{"name": f"gpu-of-{node}"}]}
    return document(_DEVICES, "ResourceSlice", node, spec=spec)


class Tenant:
    def __init__(self, name: str, random: Random) -> None:
        self.name, self._random = name, random
        self.objects: list[Object] = [builders.service(name, {"app": name}, namespace=name)]
        self.later: list[Object] = []
        """What comes once the rest has had time to run."""
        self.namespace = builders.namespace(name, {f"team-{name}": name})
        self.labels, self.annotations = {"app": name, f"of-{name}": "yes"}, {STOP_DELAY: "1s"}
        self.millicores = random.randint(200, 900)
        self.spec: Object = {
            "memory": f"{random.randint(100, 1500)}Mi",
            "schedulerName": NAME,
            "terminationGracePeriodSeconds": random.choice([0, 30]),
        }

    def furnish(self, style: str, number: int, rack: int, zones: Sequence[str]) -> None:
        """`rack` is the newest."""
        self.spec |= self._rules(style, number, rack)
        self.add_budget(_PODS - 1)
        if style == "urgent":
            self.millicores = self._random.randint(1200, 2000)
        if style in ("claims", "claiming gang"):
            self.claim_devices()
        if style in ("volcano", "coscheduling", "claiming gang"):
            self.form_gang(_PODS, in_a_rack=style == "volcano")
            self.spec |= self._random.choice([{}, {"priorityClassName": URGENT}])
        match style:
            case "replicated":
                self.add_replica_set(_PODS)
            case "static volumes" | "provisioned volumes":
                self.objects += self._with_volumes(zones if style == "static volumes" else ())
            case "kueue":
                self._borrow_and_reclaim()
            case "kai":
                self._run_under_a_limit()
            case _:
                self.objects += [self.pod(rank) for rank in range(_PODS)]

    def pod(self, rank: int, labels: Object | None = None, annotations: Object | None = None, **spec: object) -> Object:
        name = f"{self.name}-{rank}"
        labels = self.labels | {"instance": name} | (labels or {})
        pod = builders.pod(name, f"{self.millicores}m", namespace=self.name, labels=labels, **self.spec | spec)
        pod["spec"]["containers"][0]["image"] = f"example.com/{self.name}:1"
        return dict(with_metadata(pod, annotations=self.annotations | (annotations or {})))

    def add_budget(self, fewest: int) -> None:
        spec = {"selector": {"matchLabels": {"app": self.name}}, "minAvailable": fewest}
        self.objects.append(document("policy/v1", "PodDisruptionBudget", self.name, self.name, spec=spec))

    def add_replica_set(self, replicas: int) -> None:
        template = {"metadata": {"labels": self.labels, "annotations": self.annotations}, "spec": self.pod(0)["spec"]}
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": self.name}}, "template": template}
        self.objects.append(document("apps/v1", "ReplicaSet", self.name, self.name, spec=spec))

    def form_gang(self, size: int, *, in_a_rack: bool) -> None:
        self.annotations[GANG_SIZE] = str(size)
        if in_a_rack:
            self.annotations[VOLCANO_GROUP] = self.name
            group = pod_group(size, self.name, networkTopology=hard(1))
        else:
            self.labels[COSCHEDULING_GROUP] = self.name
            group = coscheduling_group(size, self.name)
        self.objects.append(with_metadata(group, namespace=self.name))

    def claim_devices(self) -> None:
        """One for each pod. The selector takes any, in words that are new."""
        selector = {"cel": {"expression": f'device.driver != "{self.name}.example.com"'}}
        claim = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": self.name}}]}}
        self.objects += [
            document(_DEVICES, "DeviceClass", self.name, spec={"selectors": [selector]}),
            document(_DEVICES, "ResourceClaimTemplate", self.name, self.name, spec={"spec": claim}),
        ]
        self.spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": self.name}]

    def _rules(self, style: str, number: int, rack: int) -> Object:
        name = self.name
        of_team = builders.term(name, namespaceSelector={"matchLabels": {f"team-{name}": name}})
        near = {"podAffinity": {builders.PREFERRED: [{"weight": 10, "podAffinityTerm": of_team}]}}
        rules: dict[str, Object] = {
            "repelled": {"affinity": builders.repelled_by(of_team)},
            "selective": {
                "nodeSelector": {f"pool-{rack}": "yes"},
                "tolerations": [{"key": name, "operator": "Exists"}],
            },
            "device": {"resources": {f"example.com/device-{rack}": "1"}},
            "urgent": {"priorityClassName": URGENT},
            "port": {"host_port": 1024 + number % 60_000},
            "spread": {"topologySpreadConstraints": [builders.spread(name, when="ScheduleAnyway")], "affinity": near},
            "misfit": {"resources": {f"example.com/{name}": "1"}},
        }
        return rules.get(style, {})

    def _with_volumes(self, zones: Sequence[str]) -> Iterator[Object]:
        """Six pods want four claims, each of which serves one at a time. With `zones`, only three volumes exist."""
        name, mode = f"{STATIC if zones else ''}{self.name}", "ReadWriteOncePod"
        yield builders.storage_class(name, "kubernetes.io/no-provisioner" if zones else PROVISIONER)
        for index in range(3 if zones else 0):
            yield builders.volume(f"{name}-{index}", "1Gi", name, zone=self._random.choice(zones), mode=mode)
        claims = [f"{self.name}-data-{index}" for index in range(4)]
        yield from (builders.claim(each, "1Gi", name, namespace=self.name, mode=mode) for each in claims)
        yield from (self.pod(rank, claims=[claims[rank % len(claims)]]) for rank in range(_PODS))

    def _borrow_and_reclaim(self) -> None:
        """One queue fills a cohort of four pods to its own ceiling, and then the other takes its part back."""
        for queue, quota, borrowed, count, pods in (("a", 1, 2, 4, self.objects), ("b", 3, 0, 4, self.later)):
            name = f"{self.name}-{queue}"
            cpu = {"name": "cpu", "nominalQuota": self._cpu(quota), "borrowingLimit": self._cpu(borrowed)}
            groups = [{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [cpu]}]}]
            cluster_queue, local_queue = live_queues.team(name, quota, cohortName=self.name, resourceGroups=groups)
            self.objects += [cluster_queue, with_metadata(local_queue, namespace=self.name)]
            terms = {QUOTA: str(quota), CEILINGS: json.dumps({name: quota + borrowed, f"cohort {self.name}": 4})}
            labels = {live_queues.QUEUE_NAME: name}
            pods += [self.pod(count * (queue == "b") + rank, labels, terms, memory=None) for rank in range(count)]

    def _run_under_a_limit(self) -> None:
        most = _PODS - 2
        queue = live_queues.kai_queue(self.name, most)
        queue["spec"]["resources"]["cpu"] = dict.fromkeys(("quota", "limit"), most * self.millicores)
        terms = {QUOTA: str(most), CEILINGS: json.dumps({self.name: most})}
        self.objects += [queue, *(self.pod(rank, {"kai.scheduler/queue": self.name}, terms) for rank in range(_PODS))]

    def _cpu(self, pods: int) -> str:
        return f"{pods * self.millicores}m"
