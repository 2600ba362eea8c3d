"""Slips in a hub's objects that would otherwise change a plan in silence."""

from tests.support.fleet_policies import WEB, Planned, placement_policy, propagation, refusal, web


def test_a_misspelt_kind_of_another_system_is_named():
    [warning] = Planned(web(), propagation() | {"kind": "PropogationPolicy"}).warnings
    assert "PropogationPolicy default/p is not honoured" in warning
    assert "PropagationPolicy" in warning


def test_an_unknown_version_of_our_own_objects_is_refused():
    policy = placement_policy() | {"apiVersion": "moorage.dev/v1"}
    assert "apiVersion: expected moorage.dev/v1alpha1" in refusal(web(), policy)


def test_a_wrong_choice_lists_the_right_ones():
    message = refusal(web(), placement_policy(strategy="divide"))
    assert message.endswith("expected one of 'Divide', 'Hybrid', 'Replicate'")


def test_keeping_apart_from_a_workload_that_is_nowhere_gets_a_warning():
    [warning] = Planned(web(), placement_policy(apart=[WEB | {"name": "wbe"}])).warnings
    assert "apart from Deployment default/wbe, which is in no input and no member" in warning
