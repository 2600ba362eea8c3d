"""Moorage's shares against those of Karmada's real scheduler, on random fleets with room to spare.

Each scale starts from Karmada's own shares, so one difference does not cause the next. A difference is accepted only if
Moorage gives Karmada's very answer once the policy is read as Karmada reads it. The manual lists each such reading, in
docs/reference/fleet-policies.md.
"""

import time
from collections import Counter

import pytest

from moorage.sandbox.controlplane import ControlPlane
from tests.support import karmada
from tests.support.builders import with_metadata
from tests.support.cluster import Cluster, wait_until
from tests.support.karmada import BINDING, CLUSTER, KARMADA
from tests.support.karmada_fleets import fleet
from tests.support.small_fleets import decisions, member

FLEETS = [fleet(seed) for seed in range(200)]
STEPS = range(3)


def planned(case, uid, step, present):
    """Moorage's shares and its shortfall."""
    members = {name: member(cores, **{case.name: present.get(name, 0)}) for name, cores in case.cores.items()}
    objects = [with_metadata(case.workload(step), uid=uid), case.policy(), *case.clusters]
    decision = decisions(objects, members)[case.name]
    return decision.clusters, decision.message


def rules_of(case):
    return {each["spreadByField"]: each for each in case.placement.get("spreadConstraints", ())}


def with_rules(case, rules):
    return case._replace(placement=case.placement | {"spreadConstraints": list(rules.values())})


def groups_used(case, shares, field):
    used = [each for each in case.clusters if each["metadata"]["name"] in shares]
    return {str(each["spec"].get({"zone": "zones"}.get(field, field), each["metadata"]["name"])) for each in used}


def broken_rules(case, shares):
    counts = {field: len(groups_used(case, shares, field)) for field in rules_of(case)}
    return {by for by, rule in rules_of(case).items() if not rule["minGroups"] <= counts[by] <= rule["maxGroups"]}


def weights_ignore_spread(case, theirs):
    return case.strategy == "static" and with_rules(case, {})


def zones_and_providers_only_filter(case, theirs):
    rules = rules_of(case)
    return rules.keys() & {"zone", "provider"} and with_rules(case, {"cluster": rules["cluster"]})


def regions_outrank_the_most_clusters(case, theirs):
    rules = rules_of(case)
    if "region" in rules and rules["region"]["minGroups"] > rules["cluster"]["maxGroups"]:
        return with_rules(case, rules | {"cluster": rules["cluster"] | {"maxGroups": rules["region"]["minGroups"]}})
    return None


def minimums_count_candidates(case, theirs):
    rules = rules_of(case)
    short = {by: rule for by, rule in rules.items() if len(groups_used(case, theirs, by)) < rule["minGroups"]}
    return short and with_rules(case, rules | {by: rule | {"minGroups": 1} for by, rule in short.items()})


def regions_are_picked_first(case, theirs):
    if "region" not in rules_of(case):
        return None
    regions = groups_used(case, theirs, "region")
    clusters = [each for each in case.clusters if each["spec"]["region"] in regions]
    cores = {each["metadata"]["name"]: case.cores[each["metadata"]["name"]] for each in clusters}
    return case._replace(clusters=clusters, cores=cores)


READINGS = (
    weights_ignore_spread,
    zones_and_providers_only_filter,
    regions_outrank_the_most_clusters,
    minimums_count_candidates,
    regions_are_picked_first,
)


def verdict(case, uid, step, present, theirs):
    shares, shortfall = planned(case, uid, step, present)
    if theirs is None:
        return "both refuse" if shortfall and not shares else "unexplained"
    if (shares, shortfall) == (theirs, None):
        return "equal"
    if not shortfall and broken_rules(case, shares):
        return "unexplained"
    for reading in READINGS:
        if as_read := reading(case, theirs):
            case = as_read
            if planned(case, uid, step, present) == (theirs, None):
                return reading.__name__
    return "unexplained"


def verdicts(fleets, answers):
    """By fleet and step."""
    found = {}
    for case in fleets:
        (uid, *steps), present = answers[case.name], {}
        for step, listed in zip(STEPS, steps, strict=True):
            theirs = listed and {name: share for name, share in zip(case.cores, listed, strict=True) if share}
            found[case.name, step] = verdict(case, uid, step, present, theirs)
            present = theirs or present
    return found


def assert_explained(found):
    print(Counter(found.values()).most_common())
    assert [key for key, each in found.items() if each == "unexplained"] == []


@pytest.mark.parametrize("half", [slice(100), pytest.param(slice(100, None), marks=pytest.mark.slow)], ids=("a", "b"))
def test_shares_equal_the_recording_or_differ_as_the_manual_says(half):
    assert_explained(verdicts(FLEETS[half], KARMADA.recorded()))


def test_a_replica_in_another_member_is_not_explained_away():
    answers = KARMADA.recorded()
    cases = [each for each in FLEETS if each.strategy == "dynamic" and rules_of(each)]
    cases = [each for each in cases if sum(share > 1 for share in answers[each.name][1] or ()) > 1]
    assert cases
    for case in cases:
        uid, listed, *_ = answers[case.name]
        theirs = {name: share for name, share in zip(case.cores, listed, strict=True) if share}
        least, *_, most = sorted(theirs, key=theirs.get)
        moved = theirs | {least: theirs[least] + 1, most: theirs[most] - 1}
        assert verdict(case, uid, 0, {}, moved) == "unexplained", case.name


def cluster_status(cores, used):
    served = [{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]
    summary = {"allocatable": {"cpu": str(cores), "pods": "110"}, "allocated": {"cpu": str(used), "pods": str(used)}}
    return {"status": {"apiEnablements": served, "resourceSummary": summary}}


def real_step(hub, fleets, step):
    """The scheduler starts last and ends here, so that it never decides from a cache that lags."""

    def bindings_once(holds, what):
        def look():
            found = {each["spec"]["resource"]["name"]: each for each in hub.list(BINDING)}
            return all(each.name in found and holds(each, found[each.name]) for each in fleets) and found

        return wait_until(lambda: look() or time.sleep(0.5), what, timeout=300)

    def is_decided(_, binding):
        seen = binding.get("status", {}).get("schedulerObservedGeneration")
        return seen == binding["metadata"]["generation"] or karmada.refusal_in(binding)

    for each in fleets if step else ():
        hub.patch("Deployment", each.name, {"spec": {"replicas": each.replicas[step]}})
    asked = bindings_once(lambda each, binding: binding["spec"]["replicas"] == each.replicas[step], "the bindings")
    for each in fleets:
        if karmada.refusal_in(asked[each.name]):  # It must not pass for the next answer.
            hub.patch(BINDING, f"{each.name}-deployment", {"status": {"conditions": None}}, subresource="status")
        for name, share in karmada.shares_in(asked[each.name]).items():
            hub.patch(CLUSTER, name, cluster_status(each.cores[name], share), subresource="status")
    scheduler = karmada.start_scheduler(hub.plane)
    decided = bindings_once(is_decided, "Karmada's decisions")
    scheduler.kill()
    scheduler.wait()
    for each in fleets:
        for name in karmada.shares_in(asked[each.name]).keys() - karmada.shares_in(decided[each.name]).keys():
            hub.patch(CLUSTER, name, cluster_status(each.cores[name], 0), subresource="status")
    return {name: None if karmada.refusal_in(each) else karmada.shares_in(each) for name, each in decided.items()}


def real_answers(fleets):
    """By fleet: the Deployment's uid, which breaks ties, and then each step's shares by member, or None if refused."""
    with ControlPlane() as plane:
        hub = Cluster(plane)
        karmada.install(plane)
        uids = {}
        for each in fleets:
            for cluster in each.clusters:
                hub.create(cluster | cluster_status(each.cores[cluster["metadata"]["name"]], 0))
            hub.create(each.policy())
            uids[each.name] = hub.create(each.workload(0))["metadata"]["uid"]
        karmada.start_controllers(plane)
        steps = [real_step(hub, fleets, step) for step in STEPS]

    def listed(each, shares):
        return shares and [shares.get(name, 0) for name in each.cores]

    return {each.name: [uids[each.name], *(listed(each, step[each.name]) for step in steps)] for each in fleets}


@pytest.mark.slow
@pytest.mark.cluster
def test_the_real_scheduler():
    KARMADA.folder()
    answers = real_answers(FLEETS)
    KARMADA.record(answers)
    assert_explained(verdicts(FLEETS, answers))
