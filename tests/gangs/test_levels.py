"""Where levels come from: well-known labels, pools of nodes, and any label that a workload names."""

import random
from collections import Counter

import pytest

from moorage.engine.events import Deleted, Upserted
from tests.cli.command import answer, listed
from tests.cli.command import moorage as command
from tests.properties.test_changed_rows import new_engine
from tests.support.builders import GPU, HOSTNAME, ZONE, node, typed, with_metadata
from tests.support.gang_builders import LWS, RACK, hard, kueue_job, kueue_topology, lws, nodes_in, plan_of
from tests.support.seeds import seeds

BLOCK, SUBBLOCK = (f"cloud.google.com/gce-topology-{each}" for each in ("block", "subblock"))
LAYERS = [f"topology.k8s.aws/network-node-layer-{each}" for each in (1, 2, 3, 4)]
CLIQUE, LEAF, SPINE = "nvidia.com/gpu.clique", "example.com/leaf", "example.com/spine"
GKE, EKS = [ZONE, BLOCK, SUBBLOCK], [ZONE, *LAYERS[:3]]
SOFT = {"mode": "soft"}


def pool(labels, layout):
    """From {"z/b/s": 2}, the nodes z-b-s-0 and z-b-s-1, which have these values of the labels."""
    return [
        node(
            f"{path.replace('/', '-')}-{n}",
            64,
            labels=dict(zip(labels, path.split("/"), strict=False)),
            resources={GPU: 8},
        )
        for path, count in layout.items()
        for n in range(count)
    ]


def topology(name, *labels):
    return with_metadata(kueue_topology(*labels, HOSTNAME), name=name)


def requires(size, label):
    return kueue_job(size, podset_required_topology=label)


def prefers(size, label):
    return kueue_job(size, podset_preferred_topology=label)


def domains_used(plan):
    return Counter(name.rpartition("-")[0] for name in nodes_in(plan).values())


ON_GKE = pool(GKE, {"z/b1/s1": 2, "z/b1/s2": 3, "z/b2/s3": 1})
ON_EKS = pool(EKS, {"z/i/j/k1": 4, "z/i/j/k2": 3, "z/i/m/k3": 1})
TWO_TOPOLOGIES = [
    *(topology("a", "block", "rack"), *pool(["block", "rack"], {"b1/r1": 2, "b2/r1": 1})),
    *(topology("b", "core", SPINE, LEAF), *pool(["core", SPINE, LEAF], {"c/s1/l1": 3, "c/s1/l2": 1, "c/s2/l1": 2})),
]
LANDINGS = {
    "GKE's subblock is tier 1": ([*ON_GKE, lws(3, networkTopology=hard(1))], (1, "subblock", "z/b1/s2")),
    "its block comes before the zone": ([*ON_GKE, lws(5, networkTopology=SOFT)], (2, "block", "z/b1")),
    "tier 1 does not reach the block": ([*ON_GKE, lws(4, networkTopology=hard(1))], (None, None, None)),
    "tier 2 still reaches the zone": ([*ON_GKE, lws(6, networkTopology=hard(2))], (2, "zone", "z")),
    "a block by name does not": ([*ON_GKE, requires(6, BLOCK)], (None, None, None)),
    "EKS's third layer is tier 1": (
        [*ON_EKS, lws(4, networkTopology=hard(1))],
        (1, "network-node-layer-3", "z/i/j/k1"),
    ),
    "its second comes next": ([*ON_EKS, lws(7, networkTopology=SOFT)], (2, "network-node-layer-2", "z/i/j")),
    "a fourth is a step within tier 1": (
        [*pool([ZONE, *LAYERS], {"z/i/j/k/x": 2, "z/i/j/k/y": 1}), lws(2, networkTopology=hard(1))],
        (1, "network-node-layer-4", "z/i/j/k/x"),
    ),
    "a clique alone is tier 1": (
        [*pool([ZONE, CLIQUE], {"z/u.1": 1, "z/u.2": 2}), lws(2, networkTopology=hard(1))],
        (1, "gpu.clique", "z/u.2"),
    ),
    "a clique comes before its rack": (
        [*pool([RACK, CLIQUE], {"r/u.1": 1, "r/u.2": 2}), lws(2, networkTopology=hard(1))],
        (1, "gpu.clique", "r/u.2"),
    ),
    "a rack of several cliques is still tier 1": (
        [*pool([RACK, CLIQUE], {"r/u.1": 1, "r/u.2": 2}), lws(3, networkTopology=hard(1))],
        (1, "rack", "r"),
    ),
    "a rack label beats the cloud's": (
        [*pool([RACK, BLOCK, SUBBLOCK], {"r/b/s1": 1, "r/b/s2": 1}), lws(2, networkTopology=hard(1))],
        (1, "rack", "r"),
    ),
    "a named clique may span racks": (
        [*pool([RACK, CLIQUE], {"r1/u": 1, "r2/u": 1, "r3/v": 1}), requires(2, CLIQUE)],
        (4, "gpu.clique", "u"),
    ),
    "the tightest of all pools": ([*ON_GKE, *ON_EKS, lws(2, networkTopology=hard(1))], (1, "subblock", "z/b1/s1")),
    "the other pool": ([*ON_GKE, *ON_EKS, lws(4, networkTopology=hard(1))], (1, "network-node-layer-3", "z/i/j/k1")),
    "pools share a zone": ([*ON_GKE, *ON_EKS, requires(14, ZONE)], (2, "zone", "z")),
    "one pool's level is not another's": ([*ON_GKE, *ON_EKS, requires(4, SUBBLOCK)], (None, None, None)),
    "a second Topology has tiers": ([*TWO_TOPOLOGIES, lws(3, networkTopology=hard(1))], (1, "leaf", "c/s1/l1")),
    "and paths": ([*TWO_TOPOLOGIES, requires(4, LEAF)], (None, None, None)),
    "and wider levels": ([*TWO_TOPOLOGIES, prefers(4, LEAF)], (2, "spine", "c/s1")),
    "a deeper Topology does not narrow the first's top tier": (
        [
            *TWO_TOPOLOGIES[:4],
            topology("b", "core", SPINE, LEAF),
            *pool(["core", SPINE, LEAF], {"c/s/l": 1}),
            lws(3, networkTopology=hard(3)),
        ],
        (3, "node pool", "a"),
    ),
    "the first keeps to its pool": ([*TWO_TOPOLOGIES, requires(3, "block")], (None, None, None)),
    "a Topology of hosts claims no node": (
        [topology("a"), topology("b", LEAF), *pool([LEAF], {"x": 2, "y": 1}), lws(2, networkTopology=hard(1))],
        (1, "leaf", "x"),
    ),
    "any label is a level": ([*pool([ZONE, LEAF], {"z/x": 2, "z/y": 1}), requires(2, LEAF)], (2, "leaf", "x")),
    "so is an exclusive one": (
        [*pool([LEAF], {"x": 2, "y": 1}), lws(2, annotations={f"{LWS}exclusive-topology": LEAF})],
        (4, "leaf", "x"),
    ),
    "a named and an exclusive label both hold": (
        [
            *pool([RACK, LEAF, SPINE], {"r/x/p": 1, "r/x/q": 1, "r/y/p": 1, "r/y/q": 1}),
            lws(2, networkTopology={"highestTierName": LEAF}, annotations={f"{LWS}exclusive-topology": SPINE}),
        ],
        (None, None, None),
    ),
    "racks count within a named label": (
        [*pool([LEAF, RACK], {"x/r1": 1, "x/r2": 2, "x/r3": 1}), requires(2, LEAF)],
        (1, "rack", "r2"),
    ),
    "a label that no node has is no obstacle to a preference": (
        [*ON_GKE, prefers(3, LEAF)],
        (1, "subblock", "z/b1/s2"),
    ),
}


@pytest.mark.parametrize(("objects", "place"), LANDINGS.values(), ids=LANDINGS)
def test_where_a_gang_lands(objects, place):
    [gang] = plan_of(*objects).gangs
    assert (gang.tier, gang.level, gang.domain) == place


def test_nodes_that_two_topologies_fit_keep_the_firsts_tiers_and_gain_the_others_levels():
    objects = [topology("a", ZONE), topology("b", LEAF), *pool([ZONE, LEAF], {"z/x": 2, "z/y": 1})]
    gangs = [plan_of(*objects, lws(size, networkTopology=hard(1))).gangs[0] for size in (2, 3)]
    assert [(each.tier, each.level) for each in gangs] == [(1, "leaf"), (1, "zone")]


def test_a_required_cloud_level_keeps_even_one_pod_off_other_nodes():
    assert (
        plan_of(node("plain", 64, resources={GPU: 8}), *pool(GKE, {"z/b/s": 1}), requires(1, SUBBLOCK)).pods[0].node
        == "z-b-s-0"
    )
    assert plan_of(node("plain", 64, resources={GPU: 8}), requires(1, SUBBLOCK)).pods[0].node is None


@pytest.mark.parametrize("label", [LEAF, RACK])
@pytest.mark.parametrize("seed", seeds(12))
def test_a_gang_that_outgrows_its_preference_takes_the_fewest_domains(seed, label):
    rng = random.Random(seed)
    layout = {f"{rng.choice('xyz')}/d{number}": rng.randint(1, 4) for number in range(8)}
    size = rng.randint(5, sum(layout.values()))

    def fewest(zones):
        rooms = sorted((room for path, room in layout.items() if path[0] in zones), reverse=True)
        return next((count for count in range(1, 9) if sum(rooms[:count]) >= size), None)

    in_one_zone = [count for zone in "xyz" if (count := fewest(zone))]
    used = domains_used(plan_of(*pool([ZONE, label], layout), prefers(size, label)))
    assert len(used) == min(in_one_zone, default=fewest("xyz"))


def test_of_equally_few_domains_it_takes_those_that_are_close():
    layout = {f"{zone}/{zone}{number}": 2 for zone in "wxyz" for number in range(2)}
    for seed in range(4):
        used = domains_used(plan_of(*pool([ZONE, LEAF], layout), prefers(8, LEAF), seed=seed))
        assert (len(used), len({name[0] for name in used})) == (4, 2)


LEAVES = pool([ZONE, LEAF], {"z/x": 2, "z/y": 1})
WORDS = {
    "a plan's table": (["plan"], [*LEAVES, requires(2, LEAF)], "x leaf"),
    "a reason": (
        ["plan"],
        [*ON_GKE, requires(4, SUBBLOCK)],
        "in one subblock; the best, z/b1/s2, has 3; it fits at tier 2, in one block.",
    ),
    "a label that no node has": (
        ["plan"],
        [*ON_GKE, requires(2, LEAF)],
        f"gpu free in one leaf; no node has the label {LEAF}",
    ),
    "an explanation": (["explain", "gang/train"], [*LEAVES, requires(2, LEAF)], "at tier 2, in leaf x."),
    "its room": (["explain", "gang/train"], [*LEAVES, requires(3, LEAF)], "2 leaf yes x 2 2 pods"),
    "a pool's part of the tree": (["topology"], [*ON_GKE, *ON_EKS], "z/b1/s1 1 subblock 2"),
    "advice for a named label": (["recommend"], [*LEAVES, requires(2, LEAF)], f'required-topology: "{LEAF}"'),
    "advice to prefer it": (
        ["recommend"],
        [*pool([LEAF], {"x": 2, "y": 1}), requires(3, LEAF)],
        f'preferred-topology: "{LEAF}"',
    ),
    "advice for a pool": (["recommend"], [*ON_GKE, *ON_EKS, requires(4, ZONE)], f'required-topology: "{LAYERS[2]}"'),
    "advice by number": (["recommend"], [*ON_GKE, lws(5)], "Tier 2 (zone) is the lowest"),
}


@pytest.mark.parametrize(("arguments", "objects", "text"), WORDS.values(), ids=WORDS)
def test_a_level_goes_by_the_users_word(arguments, objects, text):
    assert text in " ".join(command(*arguments, "-f", "-", stdin=listed(*objects)).stdout.split())


def test_resilience_loses_each_pools_own_domains():
    tried = answer("resilience", "-f", "-", stdin=listed(*ON_GKE, *ON_EKS))["levels"]
    assert [each["level"] for each in tried] == [
        "node",
        "subblock",
        "network-node-layer-3",
        "network-node-layer-2",
        "block",
    ]


@pytest.mark.parametrize("seed", seeds(6))
def test_levels_that_followed_changes_equal_those_built_afresh(seed):
    def shape(engine):
        topology, names = engine.cluster.topology, engine.cluster.nodes.names
        return [
            (
                each.tier,
                each.noun,
                {
                    name: each.title(own)
                    for name, own in zip(names, each.domains.id_list, strict=True)
                    if own < each.domains.size
                },
            )
            for each in (*topology.levels, topology.named(LEAF), topology.named(SUBBLOCK))
        ]

    rng, engine, objects = random.Random(seed), new_engine([]), {}
    for _ in range(40):
        labels = rng.choice([GKE, EKS, [ZONE, RACK], [LEAF]]) + rng.choice([[], [CLIQUE]])
        made = node(f"n{rng.randrange(12)}", labels={label: rng.choice("ab") for label in labels})
        if rng.random() < 0.05:
            made = topology(rng.choice("ab"), *labels)
        if (old := objects.pop(made["metadata"]["name"], None)) and rng.random() < 0.4:
            engine.handle(Deleted(typed(old)))
        else:
            objects[made["metadata"]["name"]] = made
            engine.handle(Upserted(typed(made)))
        assert shape(engine) == shape(new_engine(objects.values()))
