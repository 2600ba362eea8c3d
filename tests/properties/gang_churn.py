"""A small cluster in which gangs of every format, and the network that they are placed in, change too."""

from msgspec.structs import replace

from moorage.api.config.model import ExtenderConfig, ManagedResource
from moorage.api.gangs import coscheduling, kueue, lws, volcano
from moorage.api.topology import RACK
from moorage.engine.actions import Abandon, Bind
from moorage.engine.events import Succeeded
from tests.engine import gangs as g
from tests.engine.driver import configured
from tests.properties.churn import GPU, NODES, Churn, identity, random_pod, sometimes, with_label
from tests.support import builders as b
from tests.support import gang_builders as formats

GROUPS, SETS, COSCHEDULED, JOB = ["u", "v"], ["s", "t"], "w", "j"
EXTENDER = ExtenderConfig("unused", "filter", "preempt", managed_resources=(ManagedResource(GPU),), ignorable=True)


def group_of(pod):
    labels, annotations = pod["metadata"]["labels"], pod["metadata"].get("annotations", {})
    named = labels.get(lws.NAME) or labels.get(coscheduling.GROUP_LABEL) or annotations.get(volcano.GROUP_NAME)
    return JOB if kueue.REQUIRED in annotations else named


def member_of(name, rank):
    if name in SETS:
        return g.lws_pod(name, rank)
    if name in GROUPS:
        return g.member(name, rank, labels={"part": str(rank // 2)})
    if name == COSCHEDULED:
        return b.pod(f"{name}-{rank}", labels={coscheduling.GROUP_LABEL: name})
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": True}
    return b.with_metadata(b.pod(f"{name}-{rank}"), annotations={kueue.REQUIRED: RACK}, ownerReferences=[owner])


def configuration_for(seed):
    gangs = {"reserveAfter": "10s", "incompleteTimeout": "15s"} if seed % 2 else {"reserveAfter": "never"}
    fit = {"scoringStrategy": {"type": "MostAllocated" if seed % 5 == 4 else "LeastAllocated"}}
    made = configured(pluginConfig=[{"name": "Gangs", "args": gangs}, {"name": "NodeResourcesFit", "args": fit}])
    return replace(made, extenders=(EXTENDER,)) if seed % 4 == 2 else made


class GangChurn(Churn):
    """Its clock moves, but too little for a parked gang's last-resort timer to hide a lost wake-up."""

    def __init__(self, seed, gangs=1):
        """`gangs` scales the share of the changes that concern them."""
        super().__init__(seed, configuration_for(seed))
        self.succeeded = {}
        self._share = gangs
        for name in NODES:
            self.put(self._random_node(name))

    def change(self):
        changes = {self._owner: 3, self._network: 1, self._members: 4, self._succeed: 1}
        if self.rng.random() < 0.6 * self._share:
            self.rng.choices(list(changes), list(changes.values()))[0]()
        else:
            super().change()

    def delete_everything(self):
        super().delete_everything()
        for pod in self.succeeded.values():
            self.tell(Succeeded(b.typed(pod), present=False))

    def _perform(self, actions):
        for gang in {each.binding.pod.gang for each in actions if isinstance(each, Bind)} - {None}:
            self._check_minimum(gang)
        super()._perform(actions)
        for pod in [pod for each in actions if isinstance(each, Abandon) for pod in each.pods]:
            self._terminate(self._document(pod))

    def _check_minimum(self, gang):
        name = gang.key.owner
        spec = self.objects[gang.key.kind.kind, "default", name]["spec"]
        minimum = spec.get("minMember") or spec.get("parallelism") or spec["leaderWorkerTemplate"]["size"]
        members = [each for each in self.of_kind("Pod") if group_of(each) == name]
        running = sum(bool(self.record(each).node) and "deletionTimestamp" not in each["metadata"] for each in members)
        done = sum(group_of(each) == name for each in self.succeeded.values())
        held = sum(pod.is_expected and bool(pod.held_on) for pod in gang.seats)
        assert running + done + held >= minimum

    def _bind(self, binding):
        document = self._document(binding.pod)
        annotations = {**document["metadata"].get("annotations", {}), **(binding.annotations or {})}
        self.objects[identity(document)] = b.with_metadata(document, annotations=annotations)
        super()._bind(binding)

    def _random_node(self, name):
        return with_label(super()._random_node(name), RACK, sometimes(self.rng, 0.9, self.rng.choice(["r1", "r2"])))

    def _network(self):
        rng = self.rng
        selectors = [
            {"regexMatch": {"pattern": rng.choice(["^n[0-2]$", "^n[3-5]$"])}},
            {"labelMatch": {"matchLabels": {RACK: rng.choice(["r1", "r2"])}}},
            {"exactMatch": {"name": rng.choice(NODES)}},
        ]
        choices = [
            formats.hypernode(rng.choice(["left", "right"]), 1, selector=rng.choice(selectors)),
            formats.hypernode("spine", 2, *rng.sample(["left", "right"], rng.randint(1, 2))),
            formats.kueue_topology(*rng.choice([[b.ZONE, RACK], [RACK], [RACK, b.HOSTNAME]])),
        ]
        chosen = rng.choice(choices)
        self.delete(chosen) if identity(chosen) in self.objects and rng.random() < 0.5 else self.put(chosen)

    def _owner(self):
        size = self.rng.randint(1, 3)
        job = formats.kueue_job(size, 0, JOB, podset_required_topology=RACK)
        self.put(
            self.rng.choice([self._group(), self._set()] * 2 + [formats.coscheduling_group(size, COSCHEDULED), job])
        )

    def _topology(self):
        return sometimes(self.rng, 0.7, g.within(self.rng.choice([1, 2, 4]), self.rng.choice(["hard", "soft"])))

    def _group(self):
        rng = self.rng
        policy = sometimes(rng, 0.25, g.subgroups(2, 2))
        return g.pod_group(
            rng.choice(GROUPS), rng.randint(1, 3), networkTopology=self._topology(), subGroupPolicy=policy
        )

    def _set(self):
        rng, start = self.rng, self.rng.choice(["LeaderReady", "LeaderCreated"])
        name, size = rng.choice(SETS), rng.randint(1, 3)
        return g.leader_worker_set(name, size, "300m", networkTopology=self._topology(), startupPolicy=start)

    def _members(self):
        rng, name = self.rng, self.rng.choice([*GROUPS, *SETS, COSCHEDULED, JOB])
        plain = b.pod_spec("300m", priority=rng.choice([0, 10, 100]))
        spec = sometimes(rng, 0.4, random_pod(rng, "")["spec"]) or plain
        for rank in rng.sample(range(4), rng.randint(1, 4)):
            pod = with_label(member_of(name, rank), "app", "web")
            if identity(pod) not in self.objects or rng.random() < 0.1:
                if earlier := self.succeeded.pop(identity(pod), None):
                    self.tell(Succeeded(b.typed(earlier), present=False))
                self.put({**b.with_metadata(pod, uid=str(next(self._uids))), "spec": spec})

    def _succeed(self):
        if running := [each for each in self.of_kind("Pod") if group_of(each) and each["spec"].get("nodeName")]:
            pod = self.rng.choice(running)
            self.succeeded[identity(pod)] = pod
            if self.rng.random() < 0.5:
                self.delete(pod)
            self.objects.pop(identity(pod), None)
            self.tell(Succeeded(b.typed(pod), present=True))
