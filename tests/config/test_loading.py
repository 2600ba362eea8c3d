import json

import pytest

import moorage
from moorage.api.config.arguments import NodeResourcesFitArgs, ResourceSpec
from moorage.api.config.model import Configuration
from moorage.api.durations import duration_seconds
from moorage.api.errors import InputError
from moorage.config.settings import load_configuration
from tests.config.documents import FIT, REFUSED, args, config, config_map, load, plugins, policy, weights
from tests.support import builders as b
from tests.support.questions import configuration_file, with_arguments

IMAGES = policy("priorities: [{name: ImageLocalityPriority, weight: 3}]")
BY_MAP = config("algorithmSource: {policy: {configMap: {name: rules}}}", "v1alpha1")
BY_FILE = config("algorithmSource: {policy: {file: {path: /mounted/rules.json}}}", "v1alpha1")
SCRIPT = {"kind": "ConfigMap", "metadata": {"name": "script"}, "data": {"run.sh": "echo: {: ["}}

ERRORS = REFUSED | {
    "an unknown predicate": (policy("predicates: [{name: PodFitsResource}]"), "did you mean PodFitsResources?"),
    "an unknown priority": (policy("priorities: [{name: Best, weight: 1}]"), "priorities[0]: unknown name Best"),
    "a priority without weight": (policy("priorities: [{name: EqualPriority}]"), "`weight`"),
    "a misspelling in an old version": (config("algorithmSource: {polcy: {}}", "v1alpha1"), "did you mean policy?"),
    "a field newer than its version": (config("profiles: []", "v1alpha1"), "profiles: unknown field in v1alpha1"),
    "a misspelling in a ConfigMap": (config_map("c", "k.yaml", config("profile: []")), "ConfigMap c, k.yaml"),
    "another kind of Policy": (policy() | {"apiVersion": "audit.k8s.io/v1"}, "holds no KubeSchedulerConfiguration"),
    "a missing ConfigMap": (BY_MAP, "no Policy in ConfigMap kube-system/rules"),
    "a missing Policy file": (BY_FILE, "no Policy at /mounted/rules.json"),
    "two configurations": ({"kind": "List", "items": [config(), config()]}, "found 2"),
}


@pytest.mark.parametrize(("document", "message"), ERRORS.values(), ids=list(ERRORS))
def test_error_names_file_and_cause(tmp_path, document, message):
    with pytest.raises(InputError, match=r"scheduler\.yaml") as error:
        load(tmp_path, document)

    assert message in str(error.value)


WARNINGS = {
    "sampling": ([config("percentageOfNodesToScore: 30")], "percentageOfNodesToScore is 30"),
    "a profile's sampling": ([config("profiles: [{percentageOfNodesToScore: 5}]")], "percentageOfNodesToScore is 5"),
    "storage scoring": ([args("VolumeBinding", "shape: [{score: 1}]")], "shape is ignored"),
    "a misspelt disabled plugin": ([plugins("score: {disabled: [{name: ImageLocalty}]}")], "mean ImageLocality?"),
    "a plugin that is gone": ([plugins("filter: {enabled: [{name: ServiceAffinity}]}")], "ServiceAffinity"),
    "disabled SelectorSpread": ([plugins("score: {disabled: [{name: SelectorSpread}]}")], "defaultingType"),
    "a second strategy": (
        [plugins("score: {enabled: [{name: NodeResourcesMostAllocated}]}")],
        "LeastAllocated is left",
    ),
    "a removed field": ([config("metricsBindAddress: ':1'", "v1beta2")], "metricsBindAddress"),
    "a default priority that is gone": ([policy()], "NodePreferAvoidPodsPriority"),
    "a predicate that is gone": (
        [IMAGES | policy("predicates: [{name: Region, argument: {serviceAffinity: {labels: [r]}}}]")],
        "predicate Region",
    ),
    "a Policy that nothing names": ([config(), IMAGES], "this Policy is ignored"),
}


@pytest.mark.parametrize(("documents", "message"), WARNINGS.values(), ids=list(WARNINGS))
def test_what_is_not_honoured_gets_one_warning(tmp_path, documents, message):
    _, [warning] = load(tmp_path, *documents)

    assert message in warning
    assert "scheduler.yaml" in warning


PLACES = {
    "bare": [IMAGES],
    "without a kind": [{"priorities": IMAGES["priorities"]}],
    "under any key, among other objects": [{"kind": "Deployment"}, SCRIPT, config_map("a", "b", IMAGES)],
    "in a List": [{"kind": "List", "items": [config_map("a", "b", IMAGES)]}],
    "in a named ConfigMap": [config_map("c", "config.yaml", BY_MAP), config_map("rules", "policy.cfg", IMAGES)],
    "as a mounted key": [BY_FILE, config_map("any", "rules.json", IMAGES)],
}


@pytest.mark.parametrize("documents", PLACES.values(), ids=list(PLACES))
def test_policy_is_found(tmp_path, documents):
    configuration, warnings = load(tmp_path, *documents)

    assert (weights(configuration), warnings) == ({"ImageLocality": 3}, [])


def test_policy_file_is_found_beside_the_configuration(tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(IMAGES))

    assert weights(load(tmp_path, BY_FILE)[0]) == {"ImageLocality": 3}


def test_policy_is_fetched_when_the_file_has_only_a_namesake(tmp_path):
    cluster = {("kube-system", "rules"): config_map("rules", "policy.cfg", IMAGES)}
    namesake = config_map("rules", "policy.cfg", policy(), namespace="other")

    configuration, _ = load(tmp_path, BY_MAP, namesake, fetch_config_map=lambda *key: cluster[key])

    assert weights(configuration) == {"ImageLocality": 3}


def test_zeros_and_nulls_mean_the_defaults(tmp_path):
    text = "{profiles: [], extenders: null, leaderElection: {leaseDuration: 0s}, clientConnection: {qps: 0}}"

    assert load(tmp_path, config(text)) == load_configuration() == (Configuration(), [])


def test_no_default_names_kube_schedulers_lease(tmp_path):
    configuration, _ = load(tmp_path, config("leaderElection: {leaderElect: true}"))

    assert configuration.leader_election.resource_name == ""


def test_arguments_are_defaulted(tmp_path):
    configuration, _ = load(tmp_path, args(FIT, "scoringStrategy: {type: MostAllocated, resources: [{name: cpu}]}"))

    assert configuration.profiles[0].args(NodeResourcesFitArgs).scoring_strategy.resources == (ResourceSpec("cpu", 1),)


def test_an_unknown_preset():
    with pytest.raises(InputError, match="pack, batch, random"):
        load_configuration(None, "pak")


@pytest.mark.parametrize(
    ("profile", "chosen", "warning"),
    [
        (with_arguments("Gangs", topologyLevels=["rack"]), "busy", ""),
        (with_arguments(FIT, ignoredResources=["example.com/a"]), "busy", ""),
        (with_arguments(FIT, scoringStrategy={"type": "LeastAllocated"}), "idle", f"pack on {FIT}'s scoringStrategy"),
    ],
)
def test_a_preset_holds_wherever_the_file_is_silent(tmp_path, profile, chosen, warning):
    objects = [b.node("busy"), b.node("idle"), b.running("old", "busy", "1"), b.pod("p", "1")]
    plan = moorage.plan(moorage.load(objects=objects), config=configuration_file(tmp_path, profile), preset="pack")

    assert plan.pods[0].node == chosen
    assert [each.partition("overrides the preset ")[2] for each in plan.warnings] == [warning] * bool(warning)


def test_a_score_that_the_file_enables_survives_a_preset(tmp_path):
    file = configuration_file(tmp_path, {"plugins": {"multiPoint": {"enabled": [{"name": "ImageLocality"}]}}})
    [profile] = load_configuration(file, "pack")[0].profiles

    assert [each.name for each in profile.plugins.score.disabled] == ["NodeResourcesBalancedAllocation"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("1m30s", 90), ("1.5h", 5400), ("250ms", 0.25), ("-2s", -2), (".1ns", 0)]
)
def test_duration(text, seconds):
    assert duration_seconds(text) == seconds
