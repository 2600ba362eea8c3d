"""Rules that are looked up in an index apply exactly where reading them one by one says that they do."""

import random

import pytest

import moorage
from tests.properties.churn import sometimes
from tests.support import builders as b
from tests.support.seeds import seeds

NAMESPACES, NAME = ["a", "b", "c", "d"], "kubernetes.io/metadata.name"


def feasible(objects, pod):
    explained = moorage.explain(moorage.load(objects=[*objects, pod]), "a/new")
    return {node.name for node in explained.pods[0].nodes if node.feasible}


def random_scope(rng):
    values = {"team": "xyz", "tier": "xy", NAME: NAMESPACES}
    rules = [
        {
            "key": key,
            "operator": rng.choice(["In", "In", "NotIn"]),
            "values": rng.sample(values[key], rng.randint(1, 2)),
        }
        for key in rng.sample(list(values), rng.randint(0, 2))
    ]
    return {
        "namespaces": sometimes(rng, 0.4, rng.sample(NAMESPACES, rng.randint(1, 2))),
        "namespaceSelector": sometimes(rng, 0.7, {"matchExpressions": rules}),
    }


def covers(scope, own, labels):
    named, selector = scope["namespaces"], scope["namespaceSelector"]
    if selector is None:
        return labels[NAME] in (named or [own])
    rules = selector["matchExpressions"]
    return labels[NAME] in (named or []) or all(
        (labels[each["key"]] in each["values"]) == (each["operator"] == "In") for each in rules
    )


@pytest.mark.parametrize("seed", seeds(20))
def test_an_anti_affinity_reaches_the_namespaces_that_it_names_or_selects(seed):
    rng = random.Random(seed)
    labels = {name: {NAME: name, "team": rng.choice("xyz"), "tier": rng.choice("xy")} for name in NAMESPACES}
    objects, expected, own = [b.namespace(*each) for each in labels.items()], set(), random_scope(rng)
    for node in (f"n{number}" for number in range(12)):
        home, theirs = rng.choice(NAMESPACES), random_scope(rng)
        rule = b.repelled_by(b.term("new", **theirs))
        objects += [b.node(node), b.running(node, node, namespace=home, labels={"app": "old"}, affinity=rule)]
        if not covers(own, "a", labels[home]) and not covers(theirs, home, labels["a"]):
            expected.add(node)
    pod = b.pod("new", namespace="a", labels={"app": "new"}, affinity=b.repelled_by(b.term("old", **own)))
    assert feasible(objects, pod) == expected


@pytest.mark.parametrize("seed", seeds(20))
def test_a_pod_goes_where_it_tolerates_every_hard_taint(seed):
    rng, effects = random.Random(seed), ["NoSchedule", "NoExecute", "PreferNoSchedule"]
    tolerations = [
        {"key": rng.choice("kl"), "effect": rng.choice(["", *effects])}
        | rng.choice([{"operator": "Exists"}, {"value": "x"}, {"operator": "Equal", "value": "y"}, {"value": ""}])
        for _ in range(rng.randint(1, 4))
    ]
    tolerations += [{"operator": "Exists", "effect": "NoExecute"}] * (seed % 4 == 0)

    def is_tolerated(taint):
        return any(
            all(each.get(field, taint[field]) == taint[field] for field in ("key", "value"))
            and each["effect"] in ("", taint["effect"])
            for each in tolerations
        )

    taints = {
        f"n{number}": [
            b.taint(key, rng.choice(effects)) | {"value": rng.choice(["x", "y", ""])}
            for key in rng.sample("kl", rng.randint(0, 2))
        ]
        for number in range(20)
    }
    nodes = [b.node(name, taints=own) for name, own in taints.items()]
    assert feasible(nodes, b.pod("new", namespace="a", tolerations=tolerations)) == {
        name for name, own in taints.items() if all(each["effect"] == effects[2] or is_tolerated(each) for each in own)
    }
