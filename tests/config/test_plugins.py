import pytest

from moorage.api.config.arguments import NodeResourcesFitArgs, PodTopologySpreadArgs
from moorage.api.config.plugins import POINTS, UPSTREAM_POINTS, resolve_plugins
from moorage.api.errors import InputError
from moorage.config.settings import load_configuration
from tests.config.documents import UNRESOLVABLE, load, plugins, weights

KNOWN = UPSTREAM_POINTS | {"Mine": {"filter", "score"}, "MySort": {"queueSort"}}
ONLY = "multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}, %s]}"
TWO = ONLY % "{name: NodeAffinity, weight: 2}, {name: ImageLocality}"

SCORES = {
    "no weight means 1": (TWO, [], "NodeAffinity=2 ImageLocality=1"),
    "a point's weight wins, even when absent": (
        TWO + ", score: {enabled: [{name: NodeAffinity}]}",
        [],
        "NodeAffinity=1 ImageLocality=1",
    ),
    "relisted plugins run first and new ones last": (
        TWO + ", score: {enabled: [{name: Mine, weight: 9}, {name: ImageLocality, weight: 4}]}",
        [],
        "ImageLocality=4 NodeAffinity=2 Mine=9",
    ),
    "a plugin disabled and enabled moves to the end": (
        TWO + ", score: {disabled: [{name: NodeAffinity}], enabled: [{name: NodeAffinity}]}",
        [],
        "ImageLocality=1 NodeAffinity=1",
    ),
    "a star drops all but the point's own": (
        "score: {disabled: [{name: '*'}], enabled: [{name: ImageLocality}]}",
        ["Mine"],
        "ImageLocality=1",
    ),
    "a default named under multiPoint keeps its place": (
        "multiPoint: {enabled: [{name: Mine}, {name: NodeAffinity, weight: 7}], disabled: [{name: VolumeBinding}]}",
        [],
        "TaintToleration=3 NodeAffinity=7 NodeResourcesFit=1 PodTopologySpread=2 InterPodAffinity=2 "
        "NodeResourcesBalancedAllocation=1 ImageLocality=1 Mine=1",
    ),
    "an added plugin follows the rest": (TWO, ["Mine"], "NodeAffinity=2 ImageLocality=1 Mine=1"),
    "an added plugin that the profile enables runs only there": (
        TWO + ", filter: {enabled: [{name: Mine}]}",
        ["Mine"],
        "NodeAffinity=2 ImageLocality=1",
    ),
    "an added plugin disabled at another point stays": (
        TWO + ", filter: {disabled: [{name: Mine}]}",
        ["Mine"],
        "NodeAffinity=2 ImageLocality=1 Mine=1",
    ),
}


@pytest.mark.parametrize(("text", "added", "expected"), SCORES.values(), ids=list(SCORES))
def test_merge(tmp_path, text, added, expected):
    configuration, _ = load(tmp_path, plugins(text))

    resolved = resolve_plugins(configuration.profiles[0], KNOWN, added)

    assert " ".join(f"{ref.name}={ref.weight}" for ref in resolved["score"]) == expected
    assert tuple(resolved) == POINTS


REFUSALS = UNRESOLVABLE | {
    "two queue sorts": (plugins("queueSort: {enabled: [{name: MySort}]}"), "PrioritySort and MySort"),
    "arguments for an unknown plugin": (plugins("", plugin_config="[{name: mine}]"), "did you mean Mine?"),
}


@pytest.mark.parametrize(("document", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusal(tmp_path, document, message):
    configuration, _ = load(tmp_path, document)

    with pytest.raises(InputError) as error:
        resolve_plugins(configuration.profiles[0], KNOWN)

    assert message in str(error.value)


def test_random_preset_scores_only_with_a_users_plugins():
    configuration, _ = load_configuration(preset="random")

    assert [ref.name for ref in resolve_plugins(configuration.profiles[0], KNOWN, ["Mine"])["score"]] == ["Mine"]
    assert weights(configuration, "filter") == weights(load_configuration()[0], "filter")


def test_pack_preset_fills_nodes_and_nothing_spreads_by_default():
    configuration, _ = load_configuration(preset="pack")
    profile = configuration.profiles[0]

    assert profile.args(NodeResourcesFitArgs).scoring_strategy.type == "MostAllocated"
    assert profile.args(PodTopologySpreadArgs) == PodTopologySpreadArgs("List", ())
    assert "NodeResourcesBalancedAllocation" not in weights(configuration)
