"""State that followed nodes and storage change by change judges as state that was built from the final objects."""

import random

import pytest

from moorage.api.config.presets import preset_configuration
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Upserted
from moorage.plugins.registry import Settings
from moorage.state import partition, rowlog, sites
from tests.support import builders as b
from tests.support.seeds import seeds

NODES, ZONES, TENANTS = [f"n{i}" for i in range(9)], ["a", "b", "c"], ["t0", "t1", "t2"]
IMAGES = {"example.com/app:1": 900 * 2**20, "example.com/other:1": 300 * 2**20}
CLAIMS, VOLUMES = [f"c{i}" for i in range(5)], [f"v{i}" for i in range(10)]


def maybe(rng, value, chance=0.5):
    return value if rng.random() < chance else None


def node_parts(rng):
    return {
        "zone": rng.choice([*ZONES, None]),
        "pool": rng.choice(["x", "y", None]),
        "unread": str(rng.random()),
        "cpu": rng.choice(["4", "8"]),
        "gpus": maybe(rng, "2"),
        "taints": rng.choice([[], [], [b.taint("hard")], [b.taint("soft", "PreferNoSchedule")]]),
        "cordoned": rng.random() < 0.15,
        "images": rng.sample(sorted(IMAGES), rng.randint(0, 2)),
    }


def node(name, *, zone, pool, unread, cpu, gpus, taints, cordoned, images):
    labels, spec = {"pool": pool, "unread": unread}, {"taints": taints, "unschedulable": cordoned}
    made = b.node(name, cpu, zone=zone, labels=labels, resources={b.GPU: gpus}, **spec)
    made["status"]["images"] = [{"names": [each], "sizeBytes": IMAGES[each]} for each in images]
    return made


def strangers(rng, key):
    """A term that selects other tenants, in one of the ways to say so."""
    rules = [{"key": "app", "operator": "NotIn", "values": rng.sample(TENANTS, rng.randint(1, 2))}]
    rules += rng.sample(
        [{"key": "app", "operator": "Exists"}, {"key": "tier", "operator": "NotIn", "values": ["1"]}], rng.randint(0, 2)
    )
    return {"labelSelector": {"matchExpressions": rules}, "topologyKey": key}


def rules(rng):
    app, key = rng.choice(TENANTS), rng.choice([b.HOSTNAME, b.ZONE])
    when = rng.choice(["DoNotSchedule", "ScheduleAnyway"])
    scoped = b.term(app, key, namespaceSelector={"matchLabels": {"team": "red"}})
    preferred = [{"weight": 10, "podAffinityTerm": rng.choice([scoped, strangers(rng, key)])}]
    return rng.choice(
        [
            {},
            {"host_port": 80},
            {"resources": {b.GPU: "1"}},
            {"tolerations": [{"operator": "Exists"}]},
            {"topologySpreadConstraints": [b.spread(app, key, when=when, nodeTaintsPolicy="Honor")]},
            {"topologySpreadConstraints": [b.spread(app, key, when=when)], "nodeSelector": {"pool": "x"}},
            {"affinity": b.repelled_by(rng.choice([scoped, strangers(rng, b.HOSTNAME)]))},
            {"affinity": {"podAffinity": {b.PREFERRED: preferred}}},
            *({"claims": rng.sample(CLAIMS, count)} for count in (1, 1, 1, 2)),
        ]
    )


def pod(rng, name, on=None):
    fields = {"labels": {"app": rng.choice(TENANTS), "tier": rng.choice("12")}, **rules(rng)}
    return b.running(name, on, "500m", **fields) if on else b.pod(name, "1", "1Gi", **fields)


def place(rng):
    return rng.choice([(b.HOSTNAME, rng.choice(NODES)), (b.ZONE, rng.choice(ZONES)), ("pool", "x")])


def volume(rng):
    key, value = place(rng)
    terms = [{"matchExpressions": [{"key": key, "operator": rng.choice(["In", "In", "NotIn"]), "values": [value]}]}]
    made = b.volume(rng.choice(VOLUMES), f"{rng.randint(1, 4)}Gi", rng.choice(["local", "local", "standard"]))
    return b.with_spec(made, nodeAffinity={"required": {"nodeSelectorTerms": terms}})


def claim(rng):
    size, class_name = f"{rng.randint(1, 3)}Gi", rng.choice(["local", "standard"])
    return b.claim(rng.choice(CLAIMS), size, class_name, volume=maybe(rng, rng.choice(VOLUMES), 0.2))


def capacity(rng):
    fields = {"nodeTopology": {"matchLabels": dict([place(rng)])}, "capacity": f"{rng.randint(0, 4)}Gi"}
    fields["storageClassName"] = rng.choice(["standard", "standard", "other"])
    return b.document("storage.k8s.io/v1", "CSIStorageCapacity", f"room{rng.randrange(6)}", "default", **fields)


class Story:
    """Random objects come, change and go. Nothing is scheduled, so the objects are all that there is to know."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.engine, self.objects, self._parts = new_engine([]), {}, {}
        self.asked = [pod(rng, f"asked{i}") for i in range(8)]
        driver = b.document("storage.k8s.io/v1", "CSIDriver", b.DRIVER, spec={"storageCapacity": True})
        classes = b.storage_class(), b.storage_class("local", "kubernetes.io/no-provisioner")
        for each in (driver, *classes, *self.asked, *(claim(rng) for _ in range(12))):
            self._put(each)

    def change(self):
        rng = self.rng
        name = rng.choice(NODES)
        made = rng.choice(
            [
                *[lambda: self._node(name)] * 5,
                *[lambda: pod(rng, f"running{rng.randrange(12)}", name)] * 2,
                *[lambda: volume(rng)] * 2,
                lambda: claim(rng),
                lambda: capacity(rng),
                lambda: b.csi_node(name, rng.randint(0, 2)),
                lambda: b.attachment(rng.choice(VOLUMES), name),
                lambda: b.namespace("default", {"team": rng.choice(["red", "blue"])}),
            ]
        )()
        # A running pod's spec never changes, so it goes before its namesake comes.
        is_deleted = rng.random() < (0.05 if made["kind"] == "PersistentVolumeClaim" else 0.2)
        if (is_deleted or made["kind"] == "Pod") and (old := self.objects.pop(identity(made), None)):
            self.engine.handle(Deleted(b.typed(old)))
        if not is_deleted:
            self._put(made)

    def _node(self, name):
        """One thing about it changes at a time, or each change would hide behind the others."""
        new = node_parts(self.rng)
        parts, changed = self._parts.setdefault(name, new), self.rng.choice(sorted(new))
        parts[changed] = new[changed]
        return node(name, **parts)

    def _put(self, document):
        self.objects[identity(document)] = document
        self.engine.handle(Upserted(b.typed(document)))


def identity(document):
    return document["kind"], document["metadata"]["name"]


def new_engine(documents):
    engine = Engine(Settings(preset_configuration("default")), live=True)
    for each in documents:
        engine.handle(Upserted(b.typed(each)))
    return engine


def verdict(engine, document):
    examination, chosen, message = engine.examine(b.typed(document))
    names, record = engine.cluster.nodes.names, engine.pods[f"default/{document['metadata']['name']}"]
    parts = examination.reasons, examination.scores, examination.totals
    volumes = []
    if chosen:
        with engine.cluster.trial():
            binding = engine.profile_for("").assume(record, names.index(chosen))
            volumes = [each.volume and each.volume.key for each in binding.allocations]
    return [{names[row]: value for row, value in part.items()} for part in parts], chosen, message, volumes


@pytest.mark.parametrize("seed", seeds(12))
def test_scores_reasons_and_volumes_are_those_of_a_fresh_engine(seed, monkeypatch):
    # Small clusters take the paths of large ones too.
    if seed % 2:
        monkeypatch.setattr(partition, "_ADDED_SINGLY", 0)
    if seed % 4 == 0:
        monkeypatch.setattr(rowlog, "_KEPT", 2)
        monkeypatch.setattr(sites, "_MATCHED_AS_COLUMNS", 0)
    story = Story(seed)
    for changes in [60, *story.rng.choices([1, 1, 2, 8], k=25)]:
        for _ in range(changes):
            story.change()
        if seed % 3 == 0:
            story.engine.cluster.index_ahead()
        fresh = new_engine(story.rng.sample(list(story.objects.values()), len(story.objects)))
        for each in story.rng.sample(story.asked, 6):
            assert verdict(story.engine, each) == verdict(fresh, each)


def selects(term, document):
    labels = document["metadata"]["labels"]
    return all(labels[rule["key"]] not in rule.get("values", ()) for rule in term["labelSelector"]["matchExpressions"])


@pytest.mark.parametrize("seed", seeds(40))
def test_terms_with_not_in_repel_exactly_the_pods_that_they_select(seed):
    rng, terms = random.Random(seed), {}

    def tenant(name, **spec):
        terms[name] = [strangers(rng, b.HOSTNAME) for _ in range(rng.choice([0, 1, 1, 2]))]
        labels = {"app": rng.choice(TENANTS), "tier": rng.choice("12")}
        return b.pod(name, labels=labels, affinity=b.repelled_by(*terms[name]), **spec)

    def repels(one, other):
        return any(selects(term, other) for term in terms[one["metadata"]["name"]])

    engine, asked, placed = new_engine(map(b.node, NODES)), tenant("asked"), []
    engine.handle(Upserted(b.typed(asked)))
    for number in range(12):
        placed.append(tenant(f"p{number}", nodeName=rng.choice(NODES)))
        engine.handle(Upserted(b.typed(placed[-1])))
        if rng.random() < 0.3:
            engine.handle(Deleted(b.typed(placed.pop(rng.randrange(len(placed))))))
        barred = {each["spec"]["nodeName"] for each in placed if repels(asked, each) or repels(each, asked)}
        assert set(verdict(engine, asked)[0][0]) == barred


def test_a_change_that_no_pod_has_read_voids_nothing():
    parts = node_parts(random.Random(0)) | {"images": []}
    spreading = b.pod("web", "1", labels={"app": "web"}, topologySpreadConstraints=[b.spread("web")])
    engine = new_engine([node("n0", **parts), spreading])
    profile, record = engine.profile_for(""), engine.pods["default/web"]
    verdict(engine, spreading)
    profile.judge(record)  # A judge is kept only for a shape that recurs.
    judge = profile.judge(record)
    engine.handle(Upserted(b.typed(node("n0", **parts | {"unread": "new", "images": ["example.com/other:1"]}))))
    assert profile.judge(record) is judge
    engine.handle(Upserted(b.typed(node("n0", **parts | {"images": ["example.com/app:1"]}))))
    assert profile.judge(record) is not judge
