"""A member's long-lived engine, fed random changes and asked in between, against `fleet plan`'s on the same objects."""

from itertools import count
from random import Random

import pytest

from moorage.config.settings import load_settings
from moorage.fleet.decide.member import Wish, trials
from moorage.fleet.formats.model import NodePool, Site
from moorage.fleet.offline.members import settled_member
from moorage.fleet.offline.surveyor import Surveyor
from moorage.manifests import Manifests
from moorage.planning.inputs import Input
from moorage.workloads.catalogue import in_order, key_of
from moorage.workloads.kinds import kind_of
from moorage.workloads.replicas import Replicas
from tests.support import builders as b
from tests.support.gang_builders import lws, pod_group
from tests.support.job_sets import job_set, role
from tests.support.seeds import seeds

SETTINGS = load_settings(None, None, ())[0]
APPS = {"web": "Deployment", "api": "Deployment", "db": "StatefulSet", "agent": "DaemonSet", "crunch": "Job"}
SIDECAR = {"name": "istio-proxy", "image": "proxy", "resources": {"requests": {"cpu": "300m"}}}
NODES = [f"n{number}" for number in range(5)]


def owned_by(document, kind, name):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}
    return b.with_metadata(document, ownerReferences=[owner])


def workload(rng, app):
    rules = rng.choice(
        [
            {},
            {},
            {"affinity": b.repelled_by(b.term(app))},
            {"affinity": b.repelled_by(b.term("web"))},
            {"topologySpreadConstraints": [b.spread(app)]},
            {"nodeSelector": {b.ZONE: "a"}},
            {"priorityClassName": "high"},
        ]
    )
    made = b.workload(APPS[app], app, rng.randint(0, 4), rng.choice(["500m", "1"]), **rules)
    if app == "db":
        return b.with_spec(made, volumeClaimTemplates=[b.claim("data")] * rng.randint(0, 1))
    if app == "crunch":
        return b.with_spec(made, parallelism=made["spec"]["replicas"]) | {"apiVersion": "batch/v1"}
    return made


def replica_set(rng, app):
    made = b.with_metadata(workload(rng, app), name=f"{app}-1", labels={"app": app}) | {"kind": "ReplicaSet"}
    return owned_by(made, "Deployment", app) if rng.random() < 0.8 else made


def pod(rng, app, age):
    labels = {"app": app, "pod-template-hash": "1"}
    made = b.running(f"{app}-{rng.randrange(4)}", rng.choice(NODES), rng.choice(["500m", "2"]), labels=labels)
    made = b.with_metadata(made, creationTimestamp=f"2026-01-01T00:{age // 60:02}:{age % 60:02}Z")
    if rng.random() < 0.85:
        made = owned_by(made, *(("ReplicaSet", f"{app}-1") if APPS[app] == "Deployment" else (APPS[app], app)))
    if rng.random() < 0.15:
        made = b.with_spec(made, containers=[*made["spec"]["containers"], SIDECAR])
    fate = rng.randrange(10)
    if fate < 2:
        return b.with_spec(made, nodeName="", priority=rng.choice([0, 1000])) | {"status": {"phase": "Pending"}}
    if fate == 2:
        return b.with_metadata(made, deletionTimestamp="2026-01-02T00:00:00Z")
    return made | {"status": {"phase": rng.choice(["Succeeded", "Failed"])}} if fate == 3 else made


def of_a_gang(rng, age):
    """A workload that makes gangs, a PodGroup, or one of its pods."""
    worker = {"workerTemplate": {"spec": b.pod_spec("1")}}
    member = b.with_metadata(pod(rng, "crunch", age), annotations={"scheduling.k8s.io/group-name": "g"})
    return rng.choice(
        [
            lws(rng.randint(1, 3), rng.randint(0, 2), templates=worker),
            job_set(role("workers", cpu="1")),
            pod_group(rng.randint(1, 3)),
            *[member] * 3,
        ]
    )


def any_object(rng, age):
    app, ordinal = rng.choice(list(APPS)), rng.randrange(3)
    quota = b.document("v1", "ResourceQuota", "q", "default", spec={"hard": {"pods": str(rng.randint(8, 20))}})
    taints = [b.taint("busy")] * (rng.random() < 0.2)
    choices = [
        *[pod(rng, app, age)] * 10,
        *[b.node(rng.choice(NODES), rng.choice(["2", "4", "8"]), zone=rng.choice("ab"), taints=taints)] * 4,
        *[workload(rng, app)] * 4,
        *[of_a_gang(rng, age)] * 4,
        replica_set(rng, rng.choice(["web", "api"])),
        quota | rng.choice([{}, {"status": {"used": {"pods": "7"}}}]),
        b.claim(f"data-db-{ordinal}", volume=rng.choice([None, f"v{ordinal}"])),
        b.volume(f"v{ordinal}", zone=rng.choice("ab")),
        b.storage_class(mode=rng.choice(["WaitForFirstConsumer", "Immediate"])),
        b.service(app, {"app": app}),
        b.budget(app, rng.randint(0, 1)),
        b.namespace("default", rng.choice([{}, {"istio-injection": "enabled"}])),
    ]
    made = rng.choice(choices)
    uid = made["metadata"]["name"] + rng.choice(["", "", "-again"]) * (made["kind"] == "Pod")
    return b.typed(b.with_metadata(made, uid=uid))


def whereabouts(member):
    cluster = member.cluster
    return {node: sorted(pod.key for pod in cluster.pods_on(node)) for node in cluster.nodes.names}


def answers(member, questions):
    found = [whereabouts(member)]
    for source, share in questions:
        wish = Wish(Replicas(source))
        found.append(member.estimate(wish))
        with trials([member]) as commit:
            resized = member.resize(wish, share)
            commit()
        found += [resized.share, resized.obstacle, whereabouts(member)]
    return found


@pytest.mark.parametrize("seed", seeds(8))
def test_a_fed_engine_answers_as_a_fresh_one(seed):
    rng, ages, fed, stored = Random(seed), count(), Surveyor(SETTINGS, 0).engine(), {}
    high = b.with_metadata(b.document("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000), uid="high")
    for each in map(b.typed, [high, *(b.with_metadata(b.node(name, zone="a"), uid=name) for name in NODES[:3])]):
        fed.observe(stored.setdefault(key_of(each), each))
    for _ in range(12):
        for _ in range(rng.randint(0, 12)):
            if rng.random() < 0.15 and len(stored) > 1:
                fed.observe(stored.pop(rng.choice(list(stored)[1:])), present=False)
            else:
                each = any_object(rng, next(ages))
                stored[key_of(each)] = each
                fed.observe(each)
            if rng.random() < 0.2:
                fed.rest()
        promised = []
        for new in (b.typed(workload(rng, app)) for app in rng.sample(list(APPS), rng.randint(0, 2))):
            promised.append(kind_of(new).with_count(stored.get(key_of(new), new), rng.randint(1, 6)))
        pools = (NodePool("spare", 2, {"cpu": 4000, "memory": 2**40}),) * (rng.random() < 0.15)
        site = Site("member", node_pools=pools)
        questions = [(b.typed(workload(rng, app)), rng.randint(0, 5)) for app in rng.sample(list(APPS), 2)]
        objects = in_order((stored | {key_of(each): each for each in promised}).values())
        fresh, _ = settled_member(Input(Manifests(), "default"), site, SETTINGS, 0, objects=objects)
        observed = whereabouts(fed)
        with fed.expecting(promised, site) as member:
            assert answers(member, questions) == answers(fresh, questions)
        assert whereabouts(fed) == observed


def test_a_promise_takes_room_once_whether_or_not_its_pods_have_come():
    fed, site = Surveyor(SETTINGS, 0).engine(), Site("member")
    web = b.deployment("web", 3, "1")

    def room(*promised):
        with fed.expecting(list(map(b.typed, promised)), site) as member:
            return member.estimate(Wish(Replicas(b.typed(b.deployment("other", 1, "1"))))).room

    fed.observe(b.typed(b.node("n", "8")))
    assert (room(web), room()) == (5, 8)
    fed.observe(b.typed(b.with_metadata(web, uid="web")))
    for number in range(3):
        assert room() == 5
        fed.observe(b.typed(b.running(f"web-{number}", "n", "1", labels={"app": "web"})))
    assert room() == 5
