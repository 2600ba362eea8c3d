"""Random Volcano queues with more work than fits, and what its real scheduler makes of them.

There is one node, so that only the queues decide.
"""

import json
import random
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from moorage.api.gangs.volcano import GROUP_NAME
from moorage.sandbox.controlplane import HOST, free_port
from tests.support import builders, volcano
from tests.support.builders import document
from tests.support.cluster import wait_until

GPU = "nvidia.com/gpu"
RECORDER = volcano.SCHEDULER._replace(project="volcano-shares")
PLUGINS = ("proportion", "capacity", "hierarchy")
_AS_INSTALLED = "enqueue, allocate, backfill"
_VERSION = "scheduling.volcano.sh/v1beta1"


def queue(name, state="Open", **spec):
    return document(_VERSION, "Queue", name, spec=spec, status={"state": state})


def job(name, in_queue, size=1, cpu="1", gpus=0, **spec):
    """A PodGroup, then its pods."""
    group = document(_VERSION, "PodGroup", name, "default", spec={"minMember": size, "queue": in_queue})
    resources = {GPU: gpus} if gpus else None
    pods = (
        builders.pod(f"{name}-{rank}", cpu, resources=resources, schedulerName="volcano", **spec)
        for rank in range(size)
    )
    return [group, *(builders.with_metadata(each, annotations={GROUP_NAME: name}) for each in pods)]


def configuration(plugin, actions=_AS_INSTALLED):
    chosen = {"name": "capacity", "enableHierarchy": True} if plugin == "hierarchy" else {"name": plugin}
    gang = {"name": "gang", "enablePreemptable": False, "enableReclaimable": False}
    tiers = [[{"name": "priority"}, gang], [{"name": "predicates"}, chosen, {"name": "nodeorder"}]]
    return {"actions": actions, "tiers": [{"plugins": each} for each in tiers]}


def config_map(plugin, actions=_AS_INSTALLED):
    data = {"volcano-scheduler.conf": json.dumps(configuration(plugin, actions))}
    return document("v1", "ConfigMap", "volcano-scheduler-configmap", "volcano-system", data=data)


class Case(NamedTuple):
    name: str
    plugin: str
    objects: list
    actions: str = _AS_INSTALLED


def random_case(plugin, seed):
    dice = random.Random(f"{plugin}-{seed}")
    cpus, gpus = dice.randrange(24, 97), dice.randrange(8, 33)

    def amounts(chance, most):
        whole = {"cpu": cpus, GPU: gpus}
        return {name: dice.randint(1, max(1, int(whole[name] * most))) for name in whole if dice.random() < chance}

    def drawn(name, **spec):
        guarantee = amounts(0.2, 0.25)
        capability = {each: max(most, guarantee.get(each, 0)) for each, most in amounts(0.3, 0.8).items()}
        spec |= {"capability": capability, "guarantee": {"resource": guarantee}}
        spec |= {"weight": dice.randint(1, 5)} if plugin == "proportion" else {"deserved": amounts(0.8, 0.4)}
        return spec, name

    parents = [drawn(f"d{number}") for number in range(dice.randint(1, 3) if plugin == "hierarchy" else 0)]
    leaves = [drawn(f"q{number}") for number in range(dice.randint(2, 5))]
    for spec, _ in leaves if parents else ():
        spec["parent"] = dice.choice([*(name for _, name in parents), "root"])
    if not parents and dice.random() < 0.3:
        dice.choice(leaves)[0]["priority"] = 1
    objects = [builders.node("large", str(cpus), "1Ti", resources={GPU: gpus})]
    objects += (queue(name, **spec) for spec, name in parents)
    objects += (queue(name, "Closed" if dice.random() < 0.05 else "Open", **spec) for spec, name in leaves)
    for _, name in leaves:
        for number in range(dice.choice((0, 1, 3, 6, 9))):
            size, cpu = dice.choice((1, 1, 1, 2, 3)), str(dice.randint(1, 6))
            objects += job(f"{name}-{number}", name, size, cpu, dice.choice((0, 1, 1, 2)))
    return Case(f"{plugin}-{seed}", plugin, objects)


def contest(plugin, seed):
    """The GPUs are all taken, by pods of one each, and more wait."""
    dice, names = random.Random(f"contest-{plugin}-{seed}"), ["q0", "q1", "q2"]
    gpus = dice.randrange(6, 15)
    objects = [builders.node("large", "64", "1Ti", resources={GPU: gpus})]
    for name in names:
        terms = {"weight": dice.randint(1, 4)} if plugin == "proportion" else {"deserved": {GPU: dice.randint(1, 6)}}
        objects.append(queue(name, reclaimable=dice.random() > 0.15, **terms))
    shielded = dice.choice((0, 0, 0.8))
    for number in range(gpus):
        name = dice.choice(("q0", "q0", "q1"))
        group, pod = job(f"{name}-old{number}", name, cpu=None, gpus=1, nodeName="large")
        labels = {"volcano.sh/preemptable": "false"} if dice.random() < shielded else {}
        running = {"status": {"phase": "Running"}}
        objects += group, builders.with_metadata(pod, labels=labels) | running
    objects += (each for number in range(dice.randint(1, 8)) for each in job(f"q2-{number}", "q2", cpu=None, gpus=1))
    return Case(f"contest-{plugin}-{seed}", plugin, objects, "enqueue, allocate, reclaim")


def play(cluster, case):
    """By queue what it deserves, in millicores and GPUs, and the jobs that run after the scheduler's first cycle."""
    with _one_cycle(cluster, case) as samples:
        names = dict.fromkeys(each["spec"]["queue"] for each in case.objects if each["kind"] == "PodGroup")
        cpu = _by_queue(samples, "deserved_milli_cpu")
        gpus = _by_queue(samples, "deserved_scalar_resources", GPU)
        allocated = _by_queue(samples, "allocated_scalar_resources", "pods")
        bound = lambda: [each["metadata"] for each in cluster.list("Pod") if each["spec"].get("nodeName")]  # noqa: E731
        wait_until(lambda: len(bound()) == sum(allocated.get(name, 0) for name in names), "its binds")
        return {
            "deserved": {name: [round(cpu[name], 3), round(gpus.get(name, 0) / 1000, 3)] for name in names},
            "running": " ".join(sorted({each["annotations"][GROUP_NAME] for each in bound()})),
        }


def play_contest(cluster, case):
    """By queue, how many pods it evicts in its first cycle."""
    with _one_cycle(cluster, case) as samples:
        count = _by_queue(samples, "allocated_scalar_resources", "pods").get("q2", 0)
        leaving = lambda: [each["metadata"] for each in cluster.list("Pod") if "deletionTimestamp" in each["metadata"]]  # noqa: E731
        wait_until(lambda: len(leaving()) == count, "its evictions")
        return dict(Counter(each["name"].partition("-")[0] for each in leaving()))


@contextmanager
def _one_cycle(cluster, case):
    """Gives the metrics after it."""
    for each in case.objects:
        cluster.create(each)
    port = free_port()
    flags = "--schedule-period=1h", "--enable-metrics", f"--listen-address={HOST}:{port}"
    process = volcano.spawn_scheduler(cluster.plane, configuration(case.plugin, case.actions), *flags)
    try:
        yield wait_until(lambda: _after_a_cycle(port), "its first cycle")
    finally:
        process.kill()
        process.wait()
        cluster.wipe()


def _after_a_cycle(port):
    with suppress(OSError), urllib.request.urlopen(f"http://{HOST}:{port}/metrics") as reply:
        samples = [each for family in text_string_to_metric_families(reply.read().decode()) for each in family.samples]
        if any(each.name == "volcano_e2e_scheduling_latency_milliseconds_count" and each.value for each in samples):
            return samples
    return None


def _by_queue(samples, name, resource=None):
    chosen = (each for each in samples if each.name == f"volcano_queue_{name}")
    return {each.labels["queue_name"]: each.value for each in chosen if each.labels.get("resource") == resource}
