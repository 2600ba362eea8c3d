"""What must hold of queues in every project's format, on random trees over scarce and uneven nodes."""

from collections import Counter
from functools import cache

import pytest

from tests.properties.churn import engine_of
from tests.properties.queue_churn import accounts_of
from tests.properties.shared_cluster import AUDITS, SharedCluster
from tests.support.seeds import seeds

USUAL_SEEDS = 8


def no_ceiling_is_passed(cluster):
    audit = cluster.audit
    for work, node, state in cluster.starts:
        assert not audit.breach(state, work, audit.pool_of[node]), work
        assert min(audit.free(state).values()) >= 0
    for work, nodes in cluster.state.items():
        assert (len(nodes), len({audit.pool_of[each] for each in nodes})) == (work.pods, 1), work


def entitled_work_gets_its_room(cluster):
    audit, waiting = cluster.audit, cluster.waiting
    # Of two that are both entitled, the one that has waited longer may keep the room.
    if any(audit.is_within_quota(cluster.state, each) for each in cluster.reserving):
        return
    for work in waiting:
        is_strict = audit.specs[work.queue].get("queueingStrategy") == "StrictFIFO"
        if not (is_strict and any(each.queue == work.queue for each in waiting if each != work)):
            assert not audit.could_reclaim(cluster.state, work), work


def outranks(cluster, work, other):
    """Within a queue age counts too, since under LowerOrNewerEqualPriority older work may evict its equals."""
    is_older = work.queue == other.queue and cluster.submitted_at[work] < cluster.submitted_at[other]
    return work.priority > other.priority or (work.priority == other.priority and is_older)


def no_eviction_is_in_vain(cluster):
    audit = cluster.audit
    pools = {work: audit.pool_of[node] for work, node, _ in reversed(cluster.starts)}
    for claimant, victims, state in cluster.evictions:
        if claimant not in pools:
            heirs = [each for each in pools if outranks(cluster, each, claimant) and audit.may_evict(each, claimant)]
            assert heirs, f"{claimant} evicted {list(victims)}, and neither it nor more important work started"
            continue
        for victim, pods in victims.items():
            assert pods == victim.pods, f"{victim} was left in part"
            assert audit.may_evict(claimant, victim), (claimant, victim)
            assert not state or audit.needs(state, claimant, pools[claimant], victims, victim), (claimant, victim)


def no_victim_wins_its_room_back(cluster):
    pairs = [(claimant, victim) for claimant, victims, _ in cluster.evictions for victim in victims]
    assert not [pair for pair in pairs if pair[::-1] in pairs]


def accounts_are_those_of_a_fresh_engine(cluster):
    documents = list(cluster.objects.values())
    fresh = engine_of(cluster.rng.sample(documents, len(documents)))
    assert accounts_of(cluster.driver.engine) == accounts_of(fresh)


@cache
def play(project, seed):
    """Returns how often each kind of thing happened. The history itself fails if it does not come to rest."""
    cluster, seen = SharedCluster(project, seed), Counter()
    for _ in cluster.history():
        no_ceiling_is_passed(cluster)
        no_eviction_is_in_vain(cluster)
        no_victim_wins_its_room_back(cluster)
        entitled_work_gets_its_room(cluster)
        for claimant, victims, _ in cluster.evictions:
            seen.update("preemption" if each.queue == claimant.queue else "reclaim" for each in victims)
            seen.update(["for a gang"] * (claimant.pods > 1) + ["of several"] * (len(victims) > 1))
        seen.update(["waiting"] * len(cluster.waiting))
    accounts_are_those_of_a_fresh_engine(cluster)
    return seen


@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS))
@pytest.mark.parametrize("project", AUDITS)
def test_teams_share_a_cluster_by_the_rules(project, seed):
    assert play(project, seed)


@pytest.mark.parametrize("project", AUDITS)
def test_the_histories_are_eventful(project):
    seen = sum((play(project, seed) for seed in range(USUAL_SEEDS)), Counter())
    assert seen.keys() == {"waiting", "reclaim", "preemption", "for a gang", "of several"}
