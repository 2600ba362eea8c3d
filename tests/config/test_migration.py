import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api.config.arguments import (
    ARGS_TYPES,
    OWN_ARGS,
    InterPodAffinityArgs,
    NodeAffinityArgs,
    NodeResourcesFitArgs,
    PodTopologySpreadArgs,
    ResourceSpec,
    ScoringStrategy,
    ShapePoint,
    VolumeBindingArgs,
)
from moorage.api.config.plugins import UPSTREAM_POINTS, resolve_plugins
from moorage.api.config.writing import to_v1
from moorage.config.settings import load_configuration
from tests.config.documents import FIT, OLD, SPREAD, config, load, plugins, policy, weights


def test_alpha_settings_move_into_the_profile(tmp_path):
    configuration, _ = load(tmp_path, OLD["alpha settings"])
    [profile], election = configuration.profiles, configuration.leader_election

    assert profile.scheduler_name == "old"
    assert profile.args(NodeResourcesFitArgs).scoring_strategy.type == "MostAllocated"
    assert profile.args(InterPodAffinityArgs).hard_pod_affinity_weight == 7
    assert profile.args(VolumeBindingArgs).bind_timeout_seconds == 30
    assert "DefaultPreemption" not in weights(configuration, "postFilter")
    assert (election.resource_namespace, election.resource_name, election.resource_lock) == ("ops", "old", "leases")


@pytest.mark.parametrize(("version", "weight"), [("v1alpha2", 1), ("v1beta2", 1), ("v1beta3", 3), ("v1", 3)])
def test_a_version_keeps_its_default_weights(tmp_path, version, weight):
    assert weights(load(tmp_path, config(version=version))[0])["TaintToleration"] == weight


def test_a_resource_scorer_becomes_a_strategy(tmp_path):
    configuration, warnings = load(tmp_path, OLD["most allocated"])

    strategy = configuration.profiles[0].args(NodeResourcesFitArgs).scoring_strategy
    assert strategy == ScoringStrategy("MostAllocated", (ResourceSpec("a.io/gpu", 3),))
    assert (weights(configuration)[FIT], warnings) == (5, [])


def test_merged_plugins_become_their_successor(tmp_path):
    configuration, _ = load(tmp_path, OLD["merged plugins"])

    assert (weights(configuration, "filter"), weights(configuration)) == ({"NodeVolumeLimits": 1}, {SPREAD: 4})


def test_disabling_an_old_plugin_disables_only_its_work(tmp_path):
    document = plugins("multiPoint: {disabled: [{name: EBSLimits}, {name: NodeResourcesLeastAllocated}]}")

    configuration, _ = load(tmp_path, document)

    assert {"NodeVolumeLimits", FIT} <= set(weights(configuration, "filter"))
    assert FIT not in weights(configuration)


ALWAYS = {"NodeUnschedulable", "TaintToleration", "DynamicResources"}
EVERY_FILTER = {name for name, points in UPSTREAM_POINTS.items() if "filter" in points}
ERA = ["TaintToleration", "NodeAffinity", FIT, "InterPodAffinity", "NodeResourcesBalancedAllocation", "ImageLocality"]
POLICIES = {
    "absent lists mean that era's defaults": (policy(), EVERY_FILTER, dict.fromkeys(ERA, 1) | {SPREAD: 2}),
    "empty lists leave taints and cordons": (OLD["empty policy"], ALWAYS, {}),
    "GeneralPredicates is four filters": (
        policy("{predicates: [{name: GeneralPredicates}], priorities: [{name: MostRequestedPriority, weight: 2}]}"),
        ALWAYS | {"NodePorts", FIT, "NodeName", "NodeAffinity"},
        {FIT: 2},
    ),
    "custom names take their meaning from the argument": (
        OLD["full policy"],
        ALWAYS | {FIT, "NodeAffinity"},
        {SPREAD: 3, "NodeAffinity": 2, FIT: 4},
    ),
}


@pytest.mark.parametrize(("document", "filters", "scores"), POLICIES.values(), ids=list(POLICIES))
def test_policy_plugins(tmp_path, document, filters, scores):
    configuration, _ = load(tmp_path, document)

    assert (set(weights(configuration, "filter")), weights(configuration)) == (filters, scores)


def test_policy_arguments_and_extenders(tmp_path):
    configuration, _ = load(tmp_path, OLD["full policy"])
    [profile], [extender] = configuration.profiles, configuration.extenders
    fit, affinity = profile.args(NodeResourcesFitArgs), profile.args(NodeAffinityArgs).added_affinity

    assert fit.scoring_strategy.requested_to_capacity_ratio.shape == (ShapePoint(0, 0), ShapePoint(100, 10))
    assert fit.ignored_resources == ("a.io/fpga",)
    assert (str(affinity.required), [str(term.preference) for term in affinity.preferred]) == ("rack", ["!old"])
    assert profile.args(PodTopologySpreadArgs).defaulting_type == "List"
    assert profile.args(InterPodAffinityArgs).hard_pod_affinity_weight == 10
    assert (extender.bind_verb, extender.http_timeout) == ("bind", "1.5s")


def effect(configuration):
    points = UPSTREAM_POINTS | dict.fromkeys(OWN_ARGS, frozenset())
    profiles = [
        (resolve_plugins(profile, points), [profile.args(type_) for type_ in ARGS_TYPES.values()])
        for profile in configuration.profiles
    ]
    return profiles, configuration.extenders, configuration.leader_election, to_v1(configuration)


@pytest.mark.parametrize("document", OLD.values(), ids=list(OLD))
def test_migrated_file_reads_back_the_same(tmp_path, document):
    configuration, _ = load(tmp_path, document)

    assert effect(load(tmp_path, to_v1(configuration))[0]) == effect(configuration)


@pytest.mark.parametrize("preset", ["default", "pack", "batch", "random"])
def test_preset_reads_back_the_same(tmp_path, preset):
    configuration, _ = load_configuration(preset=preset)

    assert effect(load(tmp_path, to_v1(configuration))[0]) == effect(configuration)


def plugin_sets(point, *more):
    names = [name for name, points in UPSTREAM_POINTS.items() if point in points] + list(more)
    refs = st.builds(dict, name=st.sampled_from(names), weight=st.integers(0, 5))
    enabled, disabled = st.lists(refs, unique_by=lambda ref: ref["name"], max_size=4), st.lists(refs, max_size=4)
    return st.builds(dict, enabled=enabled, disabled=disabled)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    version=st.sampled_from(["v1beta2", "v1beta3", "v1"]),
    sets=st.builds(
        dict,
        multiPoint=plugin_sets("score", "SelectorSpread"),
        filter=plugin_sets("filter", "EBSLimits"),
        score=plugin_sets("score", "NodeResourcesMostAllocated", "NodeResourcesLeastAllocated"),
    ),
    weight=st.integers(0, 100),
)
def test_any_configuration_reads_back_the_same(tmp_path_factory, version, sets, weight):
    folder = tmp_path_factory.mktemp("round-trip")
    arguments = [{"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": weight}}]
    configuration, _ = load(
        folder, config(version=version) | {"profiles": [{"plugins": sets, "pluginConfig": arguments}]}
    )

    assert effect(load(folder, to_v1(configuration))[0]) == effect(configuration)
