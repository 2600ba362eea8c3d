"""Runs the real `moorage run` with only the rights that `moorage install` prints, and audits what it leaves."""

import json
import re
import secrets
import urllib.error
import urllib.request
from collections import Counter
from fractions import Fraction

from prometheus_client.parser import text_string_to_metric_families

from moorage.install.scheduler import install_objects
from tests.cli.command import SCRIPTS
from tests.support import builders
from tests.support.cluster import wait_until

NAME = "moorage"
ALONE = "--leader-elect=false"
SHORT_LEASE = (
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=300ms",
)
_UNITS = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


class Process:
    def __init__(self, popen, log_file):
        self.popen, self._log_file = popen, log_file

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_for_log(self, pattern):
        def found():
            has_ended = self.popen.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not has_ended, f"it ended without logging {pattern}:\n{self.log}"
            return match

        return wait_until(found, f"{pattern} in the log")

    def get(self, path):
        """The status and the text of one of its endpoints."""
        address = self.wait_for_log(r"serving\W+address\W+([\d.]+:\d+)")[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{address}{path}", timeout=60) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        # During a long step, as on a busy machine, the answer is 503.
        _, text = wait_until(lambda: (reply := self.get("/metrics"))[0] == 200 and reply, "the metrics")
        samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def exit_status(self):
        return self.popen.wait(60)

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Installation:
    """A context manager. On leaving, it ends its processes and checks that none crashed or logged its token.

    `options` are those of `printed`.
    """

    def __init__(self, cluster, printed=install_objects, **options):
        self._printed = printed
        self.cluster, self._options, self._processes = cluster, options, []

    def __enter__(self):
        *rights, _deployment = self._printed(**self._options)
        account, *_ = [self.cluster.create(each)["metadata"] for each in rights]
        self._namespace = account["namespace"]
        path = self.cluster.path("ServiceAccount", account["name"], self._namespace)
        self.token = self.cluster.call("POST", f"{path}/token", {"spec": {}})["status"]["token"]
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            print(process.log[-6000:])
        if lease := self.lease():
            self.cluster.delete("Lease", lease["metadata"]["name"], self._namespace)
        for process in self._processes:
            assert self.token not in process.log
            assert "Traceback" not in process.log

    def lease(self):
        return self.cluster.get("Lease", self._options.get("scheduler_name", NAME), self._namespace)

    def kubeconfig(self, proxy=None):
        if proxy:
            return proxy.kubeconfig(self.token)
        return self.cluster.plane.write_kubeconfig(f"moorage-{secrets.token_hex(4)}", {"token": self.token})

    def spawn(self, *arguments):
        """`moorage` with exactly these arguments."""
        plane, name = self.cluster.plane, f"moorage-{secrets.token_hex(4)}"
        self._processes.append(Process(plane.spawn(name, SCRIPTS / "moorage", *map(str, arguments)), plane.log(name)))
        return self._processes[-1]

    def start(self, *flags, proxy=None, config=None, until="msg=scheduling"):
        """`config` is a file's content, by default a v1 configuration. Returns when the log matches `until`."""
        if config is not None:
            flags += ("--config", self.write_config(config))
        process = self.spawn("run", "--kubeconfig", self.kubeconfig(proxy), "--listen", "127.0.0.1:0", *flags)
        process.wait_for_log(until)
        return process

    def write_config(self, config):
        head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        path = self.cluster.plane.folder / f"config-{secrets.token_hex(4)}.json"
        path.write_text(json.dumps(head | config))
        return path


def pod(name, cpu="1", **keywords):
    """A pod for Moorage to schedule."""
    return builders.pod(name, cpu, **{"schedulerName": NAME, **keywords})


def create(cluster, *objects):
    return [cluster.create(each) for each in objects]


def node_of(cluster, name):
    return cluster.get("Pod", name)["spec"].get("nodeName")


def wait_bound(cluster, name):
    return wait_until(lambda: node_of(cluster, name), f"{name} to be bound")


def condition(obj, type_="PodScheduled"):
    return next((each for each in obj["status"].get("conditions", []) if each["type"] == type_), {})


def wait_rejected(cluster, name, reason="Unschedulable", saying=""):
    """Returns the message of the pod's condition."""

    def message():
        obj = cluster.get("Pod", name)
        assert not obj["spec"].get("nodeName"), f"{name} was bound to {obj['spec']['nodeName']}"
        said = condition(obj)
        return said.get("reason") == reason and saying in said["message"] and said["message"]

    return wait_until(message, f"{name} to be {reason}, saying {saying!r}")


def wait_event(cluster, name, reason):
    selector = f"involvedObject.name={name},reason={reason}"
    return wait_until(lambda: cluster.list("Event", fieldSelector=selector), f"{reason} of {name}")[0]


def assert_sound(cluster, scheduler_name=NAME):
    """No node is overfilled, every pod that fits is bound, and the scheduler gives out exactly the CPU that is left.

    Only resources are weighed, so no pod may be pending for another reason. It leaves the cluster full.
    """

    def settled():
        free, pending = _survey(cluster)
        fitting = [each for each in pending if any(_fits(_requests(each), room) for room in free.values())]
        return not fitting and [free]

    [free] = wait_until(settled, "every pod that fits to be bound")
    common = {"schedulerName": scheduler_name, "tolerations": [{"operator": "Exists"}]}
    fillers = {f"filler-{node}": node for node, room in free.items() if room["cpu"]}
    for name, node in fillers.items():
        cluster.create(pod(name, f"{free[node]['cpu'] * 1000}m", nodeSelector={builders.HOSTNAME: node}, **common))
    for name in fillers:
        wait_bound(cluster, name)
    cluster.create(pod("one-too-many", "1m", **common))
    wait_rejected(cluster, "one-too-many", saying=f"{len(free)} Insufficient cpu")
    assert not any(room["cpu"] for room in _survey(cluster)[0].values())


def _survey(cluster):
    """Each node's free resources, which must not be negative, and the pending pods."""
    free = {each["metadata"]["name"]: _amounts(each["status"]["allocatable"]) for each in cluster.list("Node")}
    pods = cluster.list("Pod", fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
    for each in pods:
        if node := each["spec"].get("nodeName"):
            free.get(node, Counter()).subtract(_requests(each))
            assert condition(each).get("status") != "False", f"{each['metadata']['name']} is bound, and says otherwise"
    overfilled = {node: -room for node, room in free.items() if -room}
    assert not overfilled, f"overfilled: {overfilled}"
    return free, [each for each in pods if not each["spec"].get("nodeName")]


def _fits(requests, room):
    return all(amount <= room[name] for name, amount in requests.items())


def _requests(obj):
    return sum((_amounts(each["resources"].get("requests", {})) for each in obj["spec"]["containers"]), Counter(pods=1))


def _amounts(quantities):
    parts = {name: re.fullmatch(r"(\d+)(\D*)", text) for name, text in quantities.items()}
    return Counter({name: int(match[1]) * _UNITS[match[2]] for name, match in parts.items()})
