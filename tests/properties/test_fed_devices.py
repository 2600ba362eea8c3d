"""A live engine that was fed changes to devices and claims, against a fresh one that is told only the present state."""

import random
from collections import Counter
from itertools import count

import msgspec
import pytest

from moorage.api.config.presets import preset_configuration
from moorage.api.kinds import SCHEDULING_KINDS
from moorage.engine.actions import Bind
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Upserted
from moorage.engine.units import Stage
from moorage.plugins.registry import Settings
from moorage.state.pods import EXTENDED
from tests.properties.test_fed_against_fresh import verdict
from tests.support import builders as b
from tests.support import nvidia as n
from tests.support.nvidia import VERSION
from tests.support.seeds import seeds

SETTINGS = Settings(preset_configuration("default"))
DRIVER, RESOURCE, SHARE = "d.example.com", "example.com/card", 4
NODES, RACKS, KINDS = [f"n{number}" for number in range(5)], ["r0", "r1"], ["card", "link", "part", "share"]


def device_class(kind, **spec):
    selector = {"cel": {"expression": f"device.attributes['{DRIVER}'].kind == '{kind}'"}}
    return b.document(VERSION, "DeviceClass", kind, spec={"selectors": [selector], **spec})


def device(rng, name, kind):
    made = {"name": name, "attributes": {"kind": {"string": kind}, "root": {"int": rng.randrange(2)}}}
    if kind == "share":
        made |= {"allowMultipleAllocations": True, "capacity": {"share": {"value": str(SHARE)}}}
    if kind == "part":
        made["consumesCounters"] = [{"counterSet": "card", "counters": {"slots": {"value": str(rng.choice([1, 2]))}}}]
    return made


def device_slice(rng, name, kinds, **where):
    spec = {
        "driver": DRIVER,
        "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
        "devices": [device(rng, f"{kind}-{number}", kind) for kind in kinds for number in range(rng.randrange(4))],
        "sharedCounters": [{"name": "card", "counters": {"slots": {"value": "3"}}}],
    }
    return b.document(VERSION, "ResourceSlice", name, spec=spec | where)


def claim_spec(rng):
    def request(name):
        kind = rng.choice(KINDS)
        exactly = {"deviceClassName": kind, "count": rng.choice([1, 1, 2])}
        return {
            "name": name,
            "exactly": exactly | ({"capacity": {"requests": {"share": "2"}}} if kind == "share" else {}),
        }

    constraints = [{"matchAttribute": f"{DRIVER}/root"}] * (rng.random() < 0.3)
    return {"devices": {"requests": list(map(request, "ab"[: rng.choice([1, 1, 2])])), "constraints": constraints}}


class World:
    """The API server, the claim controller, and the scheduler's writes."""

    def __init__(self, seed):
        self.rng, self.objects, self.now, self._numbers = random.Random(seed), {}, 0, count()
        self.engine, self.drawn = Engine(SETTINGS, live=True), set()
        self._specs = [claim_spec(self.rng) for _ in range(5)]
        for name in NODES:
            self._node(name)
            self._local_slice(name)
        for kind in KINDS:
            self.put(device_class(kind, **({"extendedResourceName": RESOURCE} if kind == "card" else {})))

    def put(self, each):
        self.objects[each["kind"], each["metadata"]["name"]] = each
        self._tell(Upserted(b.typed(each)))

    def _tell(self, event):
        self.drawn.add((type(event), type(event.source)))
        self.engine.handle(event, self.now)

    def of_kind(self, kind):
        return [each for (own, _), each in self.objects.items() if own == kind]

    def change(self):
        changes = [self._pod] * 6 + [self._delete] * 3 + [self._release] * 2
        self.rng.choice([*changes, self._node, self._local_slice, self._wide_slice, self._class, self._rule])()

    def settle(self):
        self.now += 11
        while (actions := self.engine.step(self.now)) is not None:
            for binding in (each.binding for each in actions if isinstance(each, Bind)):
                self._bind(binding)

    def _bind(self, binding):
        pod = b.with_spec(self.objects["Pod", binding.pod.name], nodeName=binding.node)
        writes = []
        for choice in binding.devices:
            name = choice.claim.partition("/")[2]
            if choice.entry == EXTENDED:
                claim = b.document(VERSION, "ResourceClaim", name, "default", spec={})
                pod |= {"status": pod.get("status", {}) | {"extendedResourceClaimStatus": {"resourceClaimName": name}}}
            else:
                claim = self.objects["ResourceClaim", name]
            assert choice.is_new == ("status" not in claim)
            allocation = msgspec.to_builtins(choice.allocation, enc_hook=int)
            for each in allocation["devices"].get("results", ()):
                each["consumedCapacity"] = {
                    key: milli // 1000 for key, milli in each.get("consumedCapacity", {}).items()
                }
            writes.append(claim if "status" in claim else claim | {"status": {"allocation": allocation}})
        # The two watches race, and the devices stay taken whichever wins.
        for each in self.rng.sample([*writes, pod], len(writes) + 1):
            self.put(each)
            assert len(self.engine.cluster.devices.of_pod(self.engine.pods[binding.pod.key])) == sum(
                len(choice.allocation.devices.results) for choice in binding.devices
            )

    def _node(self, name=None):
        rng = self.rng
        resources = {RESOURCE: "1"} if rng.random() < 0.2 else {}
        self.put(b.node(name or rng.choice(NODES), labels={"rack": rng.choice(RACKS)}, resources=resources))

    def _local_slice(self, name=None):
        name = name or self.rng.choice(NODES)
        self.put(device_slice(self.rng, name, ["card", "part", "share"], nodeName=name))

    def _wide_slice(self):
        rack = self.rng.choice([*RACKS, "all"])
        selector = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}]}
        where = {"allNodes": True} if rack == "all" else {"nodeSelector": selector}
        self.put(device_slice(self.rng, rack, ["link", self.rng.choice(["card", "part", "share"])], **where))

    def _class(self):
        kind = self.rng.choice(KINDS)
        self.put(device_class(kind, **({"extendedResourceName": RESOURCE} if self.rng.random() < 0.4 else {})))

    def _rule(self):
        spec = {"deviceSelector": {"pool": self.rng.choice(NODES + RACKS)}, "taint": b.taint("broken")}
        self.put(b.document(VERSION, "DeviceTaintRule", "rule", spec=spec))

    def _pod(self):
        rng, name = self.rng, f"p{next(self._numbers)}"
        claims = rng.choice([[name], [name], ["shared"], [name, "shared"], []])
        spec = {"resourceClaims": [{"name": each, "resourceClaimName": each} for each in claims]}
        spec["schedulerName"] = "other" if rng.random() < 0.2 else "default-scheduler"
        coming = [b.pod(name, "500m", resources={RESOURCE: "1"} if rng.random() < 0.3 else None, **spec)]
        for each in claims:
            if ("ResourceClaim", each) not in self.objects:
                coming.append(b.document(VERSION, "ResourceClaim", each, "default", spec=rng.choice(self._specs)))
        if is_templated := claims == [name] and rng.random() < 0.5:
            coming[0] = b.with_spec(coming[0], resourceClaims=[{"name": name, "resourceClaimTemplateName": "gpu"}])
            coming.append(n.template())
        for each in rng.sample(coming, len(coming)):
            self.put(b.with_metadata(each, uid=str(next(self._numbers))))
            if rng.random() < 0.3:
                self.settle()
        if is_templated:
            status = {"resourceClaimStatuses": [{"name": name, "resourceClaimName": name}]}
            self.put(self.objects["Pod", name] | {"status": status})

    def _delete(self):
        kind = self.rng.choice(
            ["Pod"] * 6 + ["Node", "ResourceSlice", "DeviceClass", "DeviceTaintRule", "ResourceClaimTemplate"]
        )
        if found := self.of_kind(kind):
            gone = self.objects.pop((kind, self.rng.choice(found)["metadata"]["name"]))
            self._tell(Deleted(b.typed(gone)))

    def _release(self):
        bound = [each for each in self.of_kind("Pod") if "nodeName" in each["spec"]]
        used = {entry["name"] for each in bound for entry in each["spec"]["resourceClaims"]}
        used |= {f"{each['metadata']['name']}-extended-resources" for each in bound}
        for claim in self.of_kind("ResourceClaim"):
            if (name := claim["metadata"]["name"]) not in used and self.rng.random() < 0.15:
                self._tell(Deleted(b.typed(self.objects.pop(("ResourceClaim", name)))))
            elif "status" in claim and name not in used:
                self.put({key: value for key, value in claim.items() if key != "status"})


def check_no_device_is_overfilled(world):
    used = Counter()
    for claim in world.of_kind("ResourceClaim"):
        for each in claim["status"]["allocation"]["devices"]["results"] if "status" in claim else ():
            used[each["pool"], each["device"]] += each["consumedCapacity"].get("share", SHARE)
    assert max(used.values(), default=0) <= SHARE


def lift_and_put_back(world):
    cluster = world.engine.cluster
    running = [pod for pod in world.engine.pods.values() if pod.node]
    with cluster.trial():
        spots = cluster.lift(world.rng.sample(running, len(running) // 2))
        for pod in world.engine.pods.values():
            if pod.source and len(cluster.nodes):
                with cluster.trial():
                    cluster.place(pod, world.rng.choice(cluster.nodes.names))
        for pod, spot in list(spots.items())[::2]:
            cluster.place(pod, *spot)


@pytest.mark.parametrize("seed", seeds(8))
def test_it_judges_as_a_fresh_engine_and_leaves_nothing_waiting_that_could_run(seed):
    world = World(seed)
    fed = world.engine
    for _ in range(20):
        for _ in range(world.rng.choice([1, 1, 2, 8])):
            world.change()
        world.settle()
        check_no_device_is_overfilled(world)
        lift_and_put_back(world)
        fresh = Engine(SETTINGS, live=True)
        for each in world.rng.sample(list(world.objects.values()), len(world.objects)):
            fresh.handle(Upserted(b.typed(each)))
        for pod in [each for each in fed.pods.values() if not each.node]:
            expected = verdict(fresh, pod.source)
            assert verdict(fed, pod.source) == expected, pod.key
            if expected[0] and pod.key in fed.units:
                assert fed.units[pod.key].stage not in (Stage.PARKED, Stage.GATED), f"{pod.key} waits, and would fit"


def test_every_kind_of_event_is_drawn():
    missing = {(verb, kind) for verb in (Upserted, Deleted) for kind in SCHEDULING_KINDS if kind.api_version == VERSION}
    for seed in range(8):
        world = World(seed)
        for _ in range(60):
            world.change()
        if not (missing := missing - world.drawn):
            break
    assert not missing


def test_a_pod_that_is_only_tried_on_a_node_does_not_give_up_what_its_claim_was_given():
    """As when a gang's search goes back on a member whose claim was written just before a crash."""
    waiting, rival = b.with_metadata(b.pod("p", **n.from_claim("c")), uid="p"), b.pod("q", **n.from_claim("d"))
    claims = [n.allocated(n.device_claim("c"), "a", [0], [waiting]), n.device_claim("d")]
    engine = Engine(SETTINGS, live=True)
    for each in (*n.classes(), b.node("a"), n.gpus("a", 1), *claims, waiting, rival):
        engine.handle(Upserted(b.typed(each)))
    with engine.cluster.trial() as trial:
        engine.cluster.place(engine.pods["default/p"], "a")
        engine.cluster.unplace(engine.pods["default/p"])
        trial.commit()
    assert engine.examine(b.typed(rival))[1] is None
