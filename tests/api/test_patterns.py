"""The answers are those of Go's regexp."""

import pytest

from moorage import InputError
from moorage.api.patterns import compile_pattern
from tests.support.builders import node, with_metadata
from tests.support.gang_builders import hard, hypernode, lws, nodes_in, plan_of, racks

LONG_NAME = "gke-production-cluster-default-pool-1a2b3c4d-x7k9.internal"


@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [
        ("^gpu-[[:digit:]]+$", "gpu-12", True),
        ("^gpu-[[:digit:]]+$", "gpu-d]", False),
        ("gpu", "rack-gpu-0", True),
        (r"^\pL+\z", "gpu", True),
        (r"\Qa.b\E", "axb", False),
        ("n{,2}", "n", False),
        ("^([a-z0-9]+-?)+$", LONG_NAME, False),
        (r"\Q{99999999999}\C\E", r"{99999999999}\C", True),
    ],
)
def test_what_matches(pattern, text, matches):
    assert compile_pattern(pattern)(text) is matches


@pytest.mark.parametrize("pattern", ["n{1001}", "n{99999999999}", "n{1,99999999999}", "(?=a)", r"(a)\1", r"\C", "("])
def test_what_is_refused_in_silence(pattern, capfd):
    with pytest.raises(ValueError, match=r"invalid|missing"):
        compile_pattern(pattern)
    assert capfd.readouterr().err == ""


def test_a_hypernode_holds_the_nodes_that_go_would_match():
    patterns = {"digits": "^a-r[[:digit:]]-[[:digit:]]$", "backtracks": "^([a-z0-9]+-?)+X$"}
    hypernodes = [hypernode(name, 1, selector={"regexMatch": {"pattern": each}}) for name, each in patterns.items()]
    plan = plan_of(*racks({"a/r1": 1, "a/r2": 1}), node(LONG_NAME), *hypernodes, lws(2, networkTopology=hard(1)))
    assert set(nodes_in(plan).values()) == {"a-r1-0", "a-r2-0"}


def test_a_manifest_with_a_bad_pattern_is_refused():
    with pytest.raises(InputError, match=r"HyperNode rack: spec.members\[0\].*pattern: invalid repetition"):
        plan_of(hypernode("rack", 1, selector={"regexMatch": {"pattern": "n{99999999999}"}}))


def test_of_stored_hypernodes_the_newer_does_without_a_member_in_dispute():
    def stored(name, year, pattern):
        made = hypernode(name, 1, selector={"regexMatch": {"pattern": pattern}})
        return with_metadata(made, uid=name, creationTimestamp=f"{year}-01-01T00:00:00Z")

    hypernodes = stored("new", 2025, "-0$"), stored("old", 2024, "^a-r1")
    plan = plan_of(*racks({"a/r1": 2, "a/r2": 1}), *hypernodes, lws(2, networkTopology=hard(1)))
    assert set(nodes_in(plan).values()) == {"a-r1-0", "a-r1-1"}
    assert any("two parents" in each and "HyperNode new" in each for each in plan.warnings)
