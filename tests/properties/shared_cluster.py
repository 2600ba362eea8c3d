"""Teams that compete for a few uneven nodes, with the API server and the controllers played on plain objects."""

import random
from collections import Counter
from datetime import UTC, datetime
from itertools import count

from moorage.engine.actions import Abandon, Bind, Preempt, Prepare
from moorage.engine.events import PreBound
from tests.engine import gangs as g
from tests.engine.driver import Driver, with_gang_args
from tests.properties import queue_objects as q
from tests.properties.churn import PREEMPTED, identity, with_status
from tests.properties.quota_audit import KaiAudit, KueueAudit, VolcanoAudit, Work, without
from tests.support import builders as b

AUDITS = {"kueue": KueueAudit, "volcano": VolcanoAudit, "kai": KaiAudit}
STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


def random_cluster(rng, project):
    pools = q.POOLS[: rng.randint(1, 2)] if project == "kueue" else [None]
    sizes = [rng.choice([2, 3, 4, 4, 6, 8]) for _ in range(rng.randint(3, 5))]
    for number, size in enumerate(sizes):
        labels = {"pool": pools[number % len(pools)]}
        yield b.node(f"n{number}", "64", labels=labels, resources={b.GPU: str(size)})
    yield from _kueue_tree(rng, pools) if project == "kueue" else _pooled_tree(rng, project, sum(sizes))


def _kueue_tree(rng, pools):
    resources, parents = rng.choice([[b.GPU], [b.GPU], [b.GPU, "cpu"]]), rng.choice([["all"], ["all", *q.PARENTS]])
    yield from (q.flavor(each, {"pool": each}) for each in pools)
    yield from (q.priority_class(*each) for each in q.CLASSES.items())
    if rng.random() < 0.4:
        yield q.kueue_configuration(rng.choice([STRATEGIES, STRATEGIES[:1], STRATEGIES[1:]]))
    homes = {team: rng.choice(parents) for team in q.TEAMS}
    for name in sorted({"all", *homes.values()}):
        yield q.cohort(rng, name, "" if name == "all" else "all", pools, resources)
    for team, home in homes.items():
        yield q.cluster_queue(rng, team, home, pools, resources)
        yield q.local_queue(team, team)


def _pooled_tree(rng, project, gpus):
    """The entitlements add up to no more than the nodes have."""
    shares = Counter(rng.choice([*q.TEAMS, *q.TEAMS, None]) for _ in range(gpus))
    is_nested = rng.random() < 0.5
    goes_by_weight = project == "volcano" and not is_nested and rng.random() < 0.5
    homes = {team: rng.choice(q.PARENTS) if is_nested else "" for team in q.TEAMS}
    for team in q.TEAMS:
        shares[homes[team]] += shares[team]
    for name, parent in (dict.fromkeys(sorted(filter(None, homes.values())), "") | homes).items():
        if project == "kai":
            yield q.kai_queue(rng, name, parent, shares[name])
        else:
            yield q.volcano_queue(rng, name, parent, b.GPU, None if goes_by_weight else shares[name])


def random_work(rng, name, teams=q.TEAMS):
    pods, gpus = rng.choice([(1, 1), (1, 1), (1, 2), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (3, 1), (2, 3)])
    return Work(name, rng.choice(teams), pods, gpus, rng.choice([1, 1, 2]), rng.choice([10, 10, 10, 50, 50, 1000]))


def owners_of(project, work):
    if project != "kueue":
        group = g.pod_group(work.name, work.pods, **{"queue": work.queue} if project == "volcano" else {})
        return [group] if work.pods > 1 else []
    level = next(name for name, value in q.CLASSES.items() if value == work.priority)
    job = q.job(work.name, work.pods, {q.QUEUE_NAME: work.queue, q.PRIORITY_CLASS: level})
    return [b.with_spec(job, template={"spec": b.pod_spec(str(work.cpu), resources={b.GPU: str(work.gpus)})})]


def pod_of(project, work, name):
    pod = b.pod(name, str(work.cpu), resources={b.GPU: str(work.gpus)})
    if project == "kueue":
        return b.with_metadata(pod, labels={"job-name": work.name}, ownerReferences=q.owned_by("Job", work.name))
    annotations = {q.GROUP_NAME: work.name} if work.pods > 1 else {}
    if project == "volcano":
        annotations["scheduling.volcano.sh/queue-name"] = work.queue
    pod = b.with_metadata(pod, annotations=annotations, labels={q.KAI_QUEUE: work.queue} if project == "kai" else {})
    return b.with_spec(pod, priority=work.priority)


class SharedCluster:
    """Evicted pods take a while to go, in any order, and each is made again at once."""

    def __init__(self, project, seed):
        self.project, self.rng = project, random.Random(f"{project}{seed}")
        self.objects = {identity(each): each for each in random_cluster(self.rng, project)}
        self.audit = AUDITS[project](list(self.objects.values()))
        reserve_after = "1m" if seed % 2 else "never"
        self.driver = Driver(*self.objects.values(), configuration=with_gang_args(reserveAfter=reserve_after))
        self.work_of = {}
        """By the name of each pod that exists."""
        self.submitted_at = {}
        self.starts, self.evictions = [], []
        """Since the last change: each work with the state just after it started, or before it took its victims."""
        self._serials, self._leaving = count(), []
        self._has_reserved = False

    def pods(self, work):
        return [self.objects["Pod", "default", name] for name, each in self.work_of.items() if each == work]

    @property
    def state(self):
        state = {}
        for name, work in self.work_of.items():
            if node := self.objects["Pod", "default", name]["spec"].get("nodeName"):
                state.setdefault(work, []).append(node)
        return state

    @property
    def waiting(self):
        return list(without(dict.fromkeys(self.work_of.values()), self.state))

    @property
    def reserving(self):
        return {self.work_of[pod.name] for pod in self.driver.engine.cluster.reserved_for}

    def history(self, changes=14):
        """Yields after each change, once nothing more happens. The first teams come early, and borrow."""
        for number in range(changes):
            self.starts, self.evictions = [], []
            if self.state and self.rng.random() < 0.15:
                self._finish(self.rng.choice(list(self.state)))
            for twin in range(self.rng.choice([1, 1, 1, 3])):
                self._submit(random_work(self.rng, f"w{number}{'x' * twin}", q.TEAMS[: 1 + number // 2]))
            self._settle()
            yield

    def _put(self, document):
        self.objects[identity(document)] = document
        self.driver.put(document)

    def _delete(self, document):
        self.driver.delete(self.objects.pop(identity(document)))
        self.work_of.pop(document["metadata"]["name"], None)

    def _timestamp(self):
        return datetime.fromtimestamp(self.driver.now, UTC).isoformat()

    def _create(self, document):
        self._put(b.with_metadata(document, uid=str(next(self._serials)), creationTimestamp=self._timestamp()))

    def _make_pod(self, work):
        name = f"{work.name}-{next(self._serials)}"
        self.work_of[name] = work
        self._create(pod_of(self.project, work, name))

    def _submit(self, work):
        self.driver.now += 1
        if self.project == "kueue" and "cpu" not in self.audit.resources:
            work = work._replace(cpu=0)  # Kueue admits nothing that asks for what its queue does not list.
        self.submitted_at[work] = self.driver.now
        for each in owners_of(self.project, work):
            self._create(each)
        for _ in range(work.pods):
            self._make_pod(work)

    def _finish(self, work):
        for each in (*self.pods(work), *owners_of(self.project, work)):
            self._delete(each)

    def _settle(self):
        quiet = 0
        for _ in range(200):
            is_busy = self._run()
            if self._leaving:
                self._delete(self._leaving.pop(self.rng.randrange(len(self._leaving))))
            elif not is_busy and (quiet := quiet + 1) == 3:
                return
            self.driver.now += 1 if is_busy or self._leaving else 11
            quiet *= not is_busy
        raise AssertionError(f"it never comes to rest: {[(work, victims) for work, victims, _ in self.evictions[-6:]]}")

    def _run(self):
        """Until the engine is idle. Returns whether any pod was bound or evicted."""
        is_busy = False
        for _ in range(600):
            self._has_reserved = bool(self.driver.engine.cluster.reserved_for)
            if (actions := self.driver.engine.step(self.driver.now)) is None:
                return is_busy
            for action in actions:
                assert not isinstance(action, Abandon), "a gang was left in part"
                if isinstance(action, Prepare):
                    self.driver.engine.handle(PreBound(action.bind.binding.pod), self.driver.now)
                elif isinstance(action, Bind):
                    self._bind(action.binding)
                elif isinstance(action, Preempt) and action.victims:
                    self._evict(self.work_of[action.pod.name], [each.name for each in action.victims])
                is_busy |= isinstance(action, Bind | Preempt)
        raise AssertionError("the engine never goes idle")

    def _bind(self, binding):
        pod, work = self.objects["Pod", "default", binding.pod.name], self.work_of[binding.pod.name]
        pod = b.with_metadata(
            pod, annotations={**pod["metadata"].get("annotations", {}), **(binding.annotations or {})}
        )
        self._put(with_status(b.with_spec(pod, nodeName=binding.node), startTime=self._timestamp()))
        self.starts.append((work, binding.node, self.state))

    def _evict(self, claimant, names):
        leaving = {self.work_of[each["metadata"]["name"]] for each in self._leaving}
        pods = [each for name in names if (each := self.objects["Pod", "default", name]) not in self._leaving]
        if pods:
            victims = Counter(self.work_of[each["metadata"]["name"]] for each in pods)
            self.evictions.append((claimant, victims, self.state if not leaving and self._is_unclaimed() else None))
        for each in pods:
            pod = with_status(b.with_metadata(each, deletionTimestamp=self._timestamp()), conditions=[PREEMPTED])
            self._put(pod)
            self._leaving.append(pod)
            self._make_pod(self.work_of[pod["metadata"]["name"]])

    def _is_unclaimed(self):
        """Whether no room is reserved or on its way to an earlier claimant, so that the objects say what is free."""
        return not self._has_reserved and all(claimant in self.state for claimant, _, _ in self.evictions)
