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
