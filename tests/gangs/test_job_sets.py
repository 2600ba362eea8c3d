"""JobSets and TrainJobs in a plan. A pod takes a whole node unless told otherwise."""

import json
import random

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.fleet.offline.plan import FleetPlanning
from moorage.planning.snapshot import snapshot
from tests.planning.test_capacity import command  # noqa: F401 - a fixture
from tests.planning.test_resilience import tried
from tests.support.builders import document, node, running, with_metadata, with_spec
from tests.support.job_sets import EXCLUSIVE, PREFIX, dump_of, job_set, role, runtime, step, train_job
from tests.support.live_gangs import RACK, priority_class, racks
from tests.support.made_pods import predicted
from tests.support.seeds import seeds
from tests.support.small_fleets import policy_for

REQUIRED, GROUP = "kueue.x-k8s.io/podset-required-topology", "scheduling.k8s.io/group-name"
FETCH, AFTER_FETCH = role("fetch"), {"fetch": "Complete"}
FETCHING = runtime(step("fetch"), step("node", "trainer", after=AFTER_FETCH))
WHOLE_NODES = {"numNodes": 2, "resourcesPerNode": {"requests": {"cpu": "4"}}}


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


def placed(result):
    return {each.name.removesuffix("-p0"): each.node for each in result.pods if each.node}


def racks_by_job(result):
    found = {}
    for name, host in placed(result).items():
        found.setdefault(name.rpartition("-")[0], set()).add(host[0])
    return found


def settled(nodes, *documents):
    hosts = {each.name: each.node for each in plan(*nodes, *documents).pods}
    return [*nodes, *dump_of(documents, hosts.get)]


def pod_group(minimum):
    return document("scheduling.volcano.sh/v1beta1", "PodGroup", "group", "default", spec={"minMember": minimum})


@pytest.mark.parametrize(("nodes", "pods"), [(4, 0), (5, 5)])
def test_all_its_jobs_are_placed_or_none(nodes, pods):
    assert plan(*racks(a=nodes), job_set(role("driver"), role("w", 2, 2))).summary.placed == pods


def test_a_pod_group_lets_it_start_in_part():
    wanted = job_set(role("w", 1, 4, annotations={GROUP: "group"}))

    assert plan(*racks(a=3), pod_group(2), wanted).summary.placed == 3


@pytest.mark.parametrize("is_in_order", [False, True])
def test_a_later_stage_is_a_gang_of_its_own_and_holds_nothing_up(is_in_order):
    policy = {"startupPolicyOrder": "InOrder" if is_in_order else "AnyOrder"}
    wanted = job_set(role("a", 2), role("b", 2, after=None if is_in_order else {"a": "Ready"}), startupPolicy=policy)

    assert sorted(placed(plan(*racks(a=3), wanted))) == ["run-a-0-0", "run-a-0-1"]
    assert plan(*racks(a=4), wanted).summary.placed == 4
    assert plan(*racks(a=1), wanted).pods[-1].message == "not created until a of JobSet run is ready"


def test_a_pod_that_is_not_made_names_what_it_still_waits_for():
    wanted = job_set(role("a"), role("b", 9, after={"a": "Ready"}), role("c", after={"a": "Ready", "b": "Complete"}))

    assert plan(*racks(a=2), wanted).pods[-1].message == "not created until b of JobSet run has completed"


def test_those_that_wait_for_the_same_start_together():
    wanted = job_set(FETCH, role("ps", after=AFTER_FETCH), role("w", 2, after=AFTER_FETCH))

    assert list(placed(plan(*racks(a=2), wanted))) == ["run-fetch-0-0"]


def test_what_has_completed_leaves_its_room():
    result = plan(*racks(a=2), job_set(FETCH, role("w", 2, after=AFTER_FETCH)))

    assert (result.summary.placed, result.summary.pending, result.removed) == (3, 0, [])


def test_in_a_dump_what_must_complete_first_goes_on_running():
    dump = dump_of([job_set(FETCH, role("w", 2, after=AFTER_FETCH))], lambda name: "fetch" in name and "a0")

    assert plan(*racks(a=2), *dump).pods == []


def test_a_pod_group_does_not_wait_for_a_later_stage():
    marks = {GROUP: "group"}
    wanted = job_set(role("fetch", annotations=marks), role("w", 2, after=AFTER_FETCH, annotations=marks))

    assert plan(*racks(a=2), pod_group(3), wanted).summary.placed == 3
    assert list(placed(plan(*racks(a=1), pod_group(3), wanted))) == ["run-fetch-0-0"]


@pytest.mark.parametrize("told_by", ["JobSet", "Job"])
def test_a_replacement_does_not_wait_for_pods_that_have_finished_and_gone(told_by):
    owner, *pods = dump_of([job_set(role("w", 1, 2))], lambda name: "-w-1-" in name and "a0")
    if told_by == "JobSet":
        known = [owner | {"status": {"replicatedJobsStatus": [{"name": "w", "succeeded": 1}]}}]
    else:
        labels = {f"{PREFIX}jobset-name": "run", f"{PREFIX}replicatedjob-name": "w"}
        done = document("batch/v1", "Job", "run-w-0", "default", labels, spec=role("w")["template"]["spec"])
        known = [owner, with_metadata(done, uid="done") | {"status": {"succeeded": 1}}]

    assert placed(plan(*racks(a=2), *known, *pods, lose=["a0"])) == {"run-w-1-0": "a1"}


def test_kueues_topology_holds_for_all_the_jobs_of_a_replicated_job():
    wanted = job_set(role("w", 1, 3, annotations={REQUIRED: RACK}))

    assert set(map(frozenset, racks_by_job(plan(*racks(a=2, b=3), wanted)).values())) == {frozenset("b")}
    assert plan(*racks(a=2, b=2), wanted).summary.placed == 0


@pytest.mark.parametrize("seed", seeds(12))
def test_exclusive_jobs_each_have_a_rack_if_there_are_enough(seed):
    dice = random.Random(seed)
    sizes, size, jobs = {rack: dice.randint(1, 5) for rack in "abcd"}, dice.randint(1, 3), dice.randint(1, 4)

    found = racks_by_job(plan(*racks(**sizes), job_set(role("w", size, jobs), annotations={EXCLUSIVE: RACK})))

    assert len(found) == (jobs if sum(each >= size for each in sizes.values()) >= jobs else 0)
    assert all(len(each) == 1 for each in found.values())
    assert len(set().union(*found.values())) == len(found)


def test_too_few_racks_for_exclusive_jobs_is_the_reason():
    [gang] = plan(*racks(a=4, b=4), job_set(role("w", 2, 3), annotations={EXCLUSIVE: RACK})).gangs

    assert gang.message.endswith(
        "3 subgroups of 2 pods of 4 cpu, each with one rack to itself; the cluster has room for 2."
    )


@pytest.mark.parametrize(("priority_class_name", "pods"), [("", 0), ("other", 1)])
def test_a_rack_is_closed_only_to_job_sets_of_the_same_priority(priority_class_name, pods):
    first = settled(racks(a=2), job_set(role("w"), name="first", annotations={EXCLUSIVE: RACK}))
    second = job_set(role("w", pod={"priorityClassName": priority_class_name}), annotations={EXCLUSIVE: RACK})

    assert plan(*first, priority_class("other", 5), second).summary.placed == pods


@pytest.mark.parametrize("knows_the_job_set", [True, False])
def test_a_follower_is_replaced_within_its_leaders_rack(knows_the_job_set):
    wanted = job_set(role("w", 2), annotations={EXCLUSIVE: RACK})
    owner, *pods = dump_of([wanted], {"run-w-0-0-p0": "a0", "run-w-0-1-p0": "a1"}.get)

    result = plan(*racks(a=2, b=2), *[owner] * knows_the_job_set, *pods, lose=["a1"])

    assert (result.summary.placed, result.summary.pending) == (0, 1)


def test_a_restart_moves_an_exclusive_job_to_another_rack():
    wanted = job_set(role("w", 2, backoffLimit=0), annotations={EXCLUSIVE: RACK}, failurePolicy={"maxRestarts": 1})
    dump = dump_of([wanted], {"run-w-0-0-p0": "a0", "run-w-0-1-p0": "a1"}.get)
    dump[-1] = with_spec(dump[-1], nodeSelector={RACK: "a"})

    assert racks_by_job(plan(*racks(a=2, b=2), *dump, lose=["a1"])) == {"run-w-0": {"b"}}


def test_a_rule_may_restart_one_job_alone():
    policy = {"maxRestarts": 1, "rules": [{"action": "RestartJob"}]}
    dump = dump_of(
        [job_set(role("w", 2, 2, "1", backoffLimit=0), failurePolicy=policy)], lambda name: f"a{int('0-1-' in name)}"
    )

    assert sorted(placed(plan(*racks(a=3), *dump, lose=["a1"]))) == ["run-w-0-0", "run-w-0-1"]


def test_a_restart_begins_with_the_first_stage():
    wanted = job_set(FETCH, role("w", 2, after=AFTER_FETCH, backoffLimit=0), failurePolicy={"maxRestarts": 1})
    owner, *pods = dump_of([wanted], {"run-w-0-0-p0": "a0", "run-w-0-1-p0": "a1"}.get)
    owner["status"] = {"replicatedJobsStatus": [{"name": "fetch", "succeeded": 1}]}

    assert list(placed(plan(*racks(a=3), owner, *pods, lose=["a1"]))) == ["run-fetch-0-0", "run-w-0-0", "run-w-0-1"]


def random_job_set(dice, name):
    roles = []
    for own in "xyz"[: dice.randint(1, 3)]:
        after = {each["name"]: dice.choice(["Ready", "Ready", "Complete"]) for each in roles if dice.random() < 0.5}
        size, replicas = dice.randint(1, 2), dice.randint(1, 2)
        roles.append(role(own, size, replicas, dice.choice("12"), after=after, backoffLimit=dice.randrange(2)))
    policy = {"maxRestarts": dice.randrange(2), "rules": dice.choice([[], [{"action": "RestartJob"}]])}
    return job_set(*roles, name=name, annotations=dice.choice([{}, {}, {EXCLUSIVE: RACK}]), failurePolicy=policy)


@pytest.mark.parametrize("seed", seeds(10))
def test_resilience_says_of_each_loss_what_a_plan_does(seed):
    dice, nodes = random.Random(seed), racks(a=2, b=2, c=1, d=1)
    objects = [*nodes, random_job_set(dice, "one"), random_job_set(dice, "two")]
    # As it would be in the end: what must complete first has done so.
    result, dump = plan(*objects), list(nodes)
    for wanted in objects[len(nodes) :]:
        roles, name = wanted["spec"]["replicatedJobs"], wanted["metadata"]["name"]
        over = {each["name"] for own in roles for each in own.get("dependsOn", ()) if each["status"] == "Complete"}
        own = [each for each in result.pods if each.workload == f"JobSet/{name}"]
        if all(each.node for each in own):
            owner, *pods = dump_of([wanted], {each.name: each.node for each in own if each.name[4] not in over}.get)
            dump += [
                owner | {"status": {"replicatedJobsStatus": [{"name": each, "succeeded": 2} for each in over]}},
                *pods,
            ]
    losses = {each.domain: each for each in tried(dump, "node").losses}

    assert plan(*dump).pods == []
    for host in (each["metadata"]["name"] for each in nodes):
        alone, loss = plan(*dump, lose=[host]), losses.get(host)
        assert [each for each in alone.pods if not each.node] == (loss.stranded if loss else [])
        assert alone.disruption.harmed == (loss.harmed if loss else [])


TRAINING = [runtime(), train_job(runtime(), trainer=WHOLE_NODES)]


@pytest.mark.parametrize("documents", [[job_set(role("w", 2))], TRAINING], ids=["JobSet", "TrainJob"])
def test_suspending_frees_its_room_and_resuming_takes_it(documents):
    *others, wanted = documents
    held = with_spec(wanted, suspend=True)

    assert len(plan(*settled(racks(a=2), *documents), held).removed) == 2
    assert plan(*settled(racks(a=2), *others, held), with_spec(wanted, suspend=False)).summary.placed == 2


def test_a_running_job_set_cannot_be_given_other_jobs():
    dump = settled(racks(a=3), job_set(role("w", 2)))

    assert plan(*dump, job_set(role("w", 2))).findings == []
    assert ["spec.replicatedJobs" in each.message for each in plan(*dump, job_set(role("w", 3))).findings] == [True]


def test_a_higher_priority_takes_the_whole_job_set():
    dump = settled(racks(a=2), job_set(role("w", 1, 2)))
    urgent = job_set(role("w", pod={"priorityClassName": "high"}), name="urgent")

    assert plan(*dump, priority_class("high", 9), urgent).summary.evicted == 2


def test_a_job_that_a_quota_refuses_has_no_pods():
    quota = document("v1", "ResourceQuota", "jobs", "default", spec={"hard": {"count/jobs.batch": "1"}})

    result = plan(*racks(a=2), quota, job_set(role("w", 1, 2)))

    assert [(each.name, each.node) for each in result.pods] == [("run-w-0-0-p0", None)]
    assert "refused" in {each.code for each in result.findings}


@pytest.mark.parametrize("documents", [[job_set(role("w", 2))], TRAINING], ids=["JobSet", "TrainJob"])
def test_deleting_it_frees_its_room(documents, tmp_path):
    (path := tmp_path / "old.json").write_text(json.dumps(documents[-1]))

    result = plan(*settled(racks(a=2), *documents), job_set(role("w", 2), name="next"), delete=[path])

    assert (result.summary.placed, result.summary.pending) == (2, 0)


def test_a_train_jobs_pods_move_with_a_drain_also_in_a_snapshot():
    dump = settled(racks(a=2), *TRAINING)

    for given in (dump, snapshot(moorage.load(objects=dump)._manifests)["items"]):
        result = plan(*given, *racks(b=1), drain=["a0"])
        assert [(each.workload, each.node) for each in result.pods] == [("TrainJob/run", "b0")]


def test_a_snapshot_keeps_exclusive_placement():
    given = [*racks(a=4, b=2), job_set(role("w", 2, 2), annotations={EXCLUSIVE: RACK})]

    assert plan(*snapshot(moorage.load(objects=given)._manifests)["items"]).pods == plan(*given).pods


@pytest.mark.parametrize(
    ("target", "documents", "more"),
    [
        ("jobset/run", [job_set(FETCH, role("w", 2, after=AFTER_FETCH))], 3),
        ("jobset/run", [job_set(role("w", 2), annotations={EXCLUSIVE: RACK})], 1),
        ("trainjob/run", [FETCHING, train_job(FETCHING, trainer=WHOLE_NODES)], 3),
    ],
)
def test_capacity_counts_copies_of_the_last_stage(command, target, documents, more):  # noqa: F811
    _, output = command(target, [*racks(a=4, b=4), *documents], "-o", "json")

    assert json.loads(output)["more"] == more


@pytest.mark.parametrize(
    ("roles", "spec", "message"),
    [
        ([role("w"), role("w")], {}, r"replicatedJobs\[1\].name: each needs a name of its own"),
        ([role("w", after={"w": "Ready"})], {}, r"\[0\].dependsOn: 'w' is not an earlier"),
        ([role("w", 2, completions=None)], {}, r"\[0\].template.spec.completions: is required"),
        ([role("w", replicas=10**9)], {}, "spec.replicatedJobs: the limit is"),
        ([role("w", 10**9)], {}, "spec.replicatedJobs: would bring the number of pods"),
        ([role("w")], {"successPolicy": {"targetReplicatedJobs": ["x"]}}, "there is no replicated job 'x'"),
    ],
)
def test_a_job_set_that_cannot_run_is_refused(roles, spec, message):
    with pytest.raises(InputError, match=f"JobSet default/run.*{message}"):
        plan(node("n"), job_set(*roles, **spec))


def test_a_stored_one_that_cannot_run_stops_nothing_else():
    broken = with_metadata(job_set(role("w", 2, completions=None)), uid="broken")

    assert plan(node("n"), broken, job_set(role("w"), name="other")).summary.placed == 1


def test_a_train_job_without_its_runtime_is_unplanned():
    result = plan(node("n"), train_job(runtime()))

    assert (result.pods, result.unplanned) == ([], ["TrainJob/run"])
    assert any("its ClusterTrainingRuntime torch is not in the input" in each for each in result.warnings)


STEERING, TARGETS = {"nodeSelector": {"pool": "gpu"}}, {"targetJobs": [{"name": "node"}]}


@pytest.mark.parametrize(
    "spec", [{"podSpecOverrides": [TARGETS | STEERING]}, {"podTemplateOverrides": [TARGETS | {"spec": STEERING}]}]
)
def test_the_overrides_of_earlier_versions_reach_their_targets_alone(spec):
    pods = predicted([FETCHING, train_job(FETCHING, **spec)], ())

    assert {each["name"]: each.get("nodeSelector") for each in pods} == {
        "run-fetch-0-0-*": None,
        "run-node-0-0-*": {"pool": "gpu"},
    }


def test_earlier_versions_replace_the_runtimes_resources():
    trainer = {"resourcesPerNode": {"requests": {"memory": "1Gi"}}}

    [pod] = predicted([runtime(), train_job(runtime(), trainer=trainer, podSpecOverrides=[TARGETS])], ())

    assert list(pod["requests"]) == ["memory"]


def test_an_override_for_no_job_is_refused():
    wanted = train_job(runtime(), podSpecOverrides=[{"targetJobs": [{"name": "nodes"}]}])

    with pytest.raises(InputError, match=r"spec\.podSpecOverrides: the runtime has no replicated job 'nodes'"):
        plan(node("n"), runtime(), wanted)


def test_a_runtimes_topology_confines_the_gang():
    own = runtime(podGroupPolicy={"volcano": {"networkTopology": {"highestTierAllowed": 1}}})
    wanted = train_job(own, trainer=WHOLE_NODES)

    assert plan(*racks(a=1, b=1), own, wanted).summary.placed == 0
    assert racks_by_job(plan(*racks(a=1, b=2), own, wanted)) == {"run-node-0": {"b"}}


@pytest.mark.parametrize("hub_has_runtime", [True, False])
def test_the_fleet_gives_a_train_job_to_the_member_that_holds_it(hub_has_runtime):
    own = runtime(policy={"numNodes": 2})
    wanted = train_job(
        own, trainer={"resourcesPerNode": WHOLE_NODES["resourcesPerNode"]} if hub_has_runtime else WHOLE_NODES
    )
    members = {"tight": [*racks(a=9), *(running(f"on-{n}", f"a{n}", "1") for n in range(8))], "free": racks(a=2)}
    hub = moorage.load(objects=[*[own] * hub_has_runtime, wanted, policy_for(wanted, strategy="Divide")])

    result = FleetPlanning(hub, {name: moorage.load(objects=each) for name, each in members.items()}).result()

    assert (result.workloads[0].clusters, len(result.pods)) == ({"free": 1}, 2)


@pytest.mark.parametrize("joined_by", ["a group name", "a PodGroup"])
def test_the_first_stage_leaves_room_in_its_domain_for_the_next(joined_by):
    homes = {"a": "small", "b": "small", "c": "large", "d": "large", "e": "large"}
    nodes = [with_metadata(node(name, cpu="4"), labels={RACK: rack}) for name, rack in homes.items()]
    spec = {"minMember": 3, "networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    marks, groups = {GROUP: "run"}, [document("scheduling.volcano.sh/v1beta1", "PodGroup", "run", "default", spec=spec)]
    if joined_by == "a group name":
        marks, groups = {REQUIRED: RACK, "kueue.x-k8s.io/podset-group-name": "all"}, []
    stages = role("leader", annotations=marks), role("workers", 2, annotations=marks, after={"leader": "Ready"})

    assert {each.node for each in plan(*nodes, *groups, job_set(*stages)).pods} == {"c", "d", "e"}
