"""Changes to the queues of a churning cluster, sound or not, and to the marks by which work names them."""

from tests.properties import queue_objects as q
from tests.properties.churn import GPU, NODES, random_pod, sometimes, with_label
from tests.support import builders as b

JOBS = ["batch-0", "batch-1", "batch-2"]
DISKS = ["ssd", "hdd"]


def a_sound_tree(rng):
    yield from (q.flavor(each, {"disk": each}) for each in DISKS)
    for team in q.TEAMS[:3]:
        yield q.cluster_queue(rng, team, rng.choice(q.PARENTS), DISKS, ["cpu"])
        yield q.local_queue(team, team)


def random_queue_object(rng):
    team, parent, disk, name = rng.choice(q.TEAMS), rng.choice([*q.PARENTS, ""]), rng.choice(DISKS), rng.choice(JOBS)
    labels = {q.QUEUE_NAME: sometimes(rng, 0.8, team), q.PRIORITY_CLASS: sometimes(rng, 0.5, "high")}
    upper = rng.choice([team, team, *q.PARENTS])
    return rng.choice(
        [
            q.flavor(disk, rng.choice([{"disk": disk}, {}])),
            q.cohort(rng, rng.choice(q.PARENTS), parent, DISKS, ["cpu"]),
            q.cluster_queue(rng, team, parent, DISKS, rng.choice([["cpu"], ["cpu", GPU]])),
            q.local_queue(rng.choice([*q.TEAMS, "default"]), team, stopPolicy=rng.choice(["None"] * 5 + ["Hold"])),
            q.priority_class(rng.choice(["high", "default"]), rng.choice([5, 500])),
            q.workload(name, team, sometimes(rng, 0.5, {"cpu": disk})),
            q.job(name, rng.randint(1, 3), {key: value for key, value in labels.items() if value}),
            q.job(name, rng.randint(1, 3), {q.QUEUE_NAME: team}),
            q.volcano_queue(rng, f"v-{upper}", sometimes(rng, 0.3, "v-east") or "", "cpu", sometimes(rng, 0.5, 2)),
            q.kai_queue(rng, f"k-{upper}", sometimes(rng, 0.3, "k-east") or "", rng.choice([0, 2])),
        ]
    )


def change_queues(churn, uid):
    rng, team = churn.rng, churn.rng.choice(q.TEAMS)
    if rng.random() < 0.55:
        made = random_queue_object(rng)
        alike = [each for each in churn.of_kind(made["kind"]) if each["apiVersion"] == made["apiVersion"]]
        churn.delete(rng.choice(alike)) if alike and rng.random() < 0.3 else churn.put(made)
        return
    name = rng.choice(JOBS)
    pod = random_pod(rng, f"{name}-{rng.randrange(3)}", claims=False, nodeName=sometimes(rng, 0.4, rng.choice(NODES)))
    ways = [
        b.with_metadata(pod, ownerReferences=q.owned_by("Job", name)),
        b.with_metadata(pod, ownerReferences=q.owned_by("Job", name)),
        with_label(pod, q.QUEUE_NAME, team),
        with_label(pod, q.KAI_QUEUE, f"k-{team}"),
        b.with_metadata(pod, annotations={"scheduling.volcano.sh/queue-name": f"v-{team}"}),
    ]
    churn.put(b.with_metadata(rng.choice(ways), uid=uid))


def accounts_of(engine):
    """All that the engine knows of queues, as plain values."""
    engine.follow_queues()
    queues = engine.cluster.queues
    tables = ("total", "kept", "used", "allocated", "protected", "demand")
    return {
        key: {
            "place": (member.problem, [each.key for each in member.path]),
            "works": {
                work.key: (work.terms, work.usage, {pod.key: pod_set for pod, pod_set in work.pods.items()})
                for work in member.works
            },
            "running": {work.key for work in member.running},
            **{name: {key: amount for key, amount in getattr(member, name).items() if amount} for name in tables},
        }
        for key, member in (queues.members.items() if queues else ())
    }
