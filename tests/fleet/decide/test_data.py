"""`fleet plan` keeps replicas with their claims, and runs things once."""

import random

import pytest

import moorage
from moorage.api.documents import Ref
from moorage.fleet.offline.plan import FleetPlanning
from tests.support.builders import claim, document, node, storage_class, with_metadata, with_spec
from tests.support.seeds import seeds
from tests.support.small_fleets import (
    AFRESH,
    DELETING,
    app,
    batch_job,
    bound,
    cluster,
    cron_job,
    database,
    fleet_plan,
    policy_for,
)

CLOSED = cluster("eu", taints=[{"key": "closed", "effect": "NoExecute"}])
IN_US = {"clusters": {"names": ["us"]}}


def site(*objects, cores=20):
    return [node("n", str(cores)), storage_class(), *(with_metadata(each, uid="uid") for each in objects)]


def volumes(*names):
    return [each for name in names for each in (claim(name, volume=name), document("v1", "PersistentVolume", name))]


def running(replicas, **shares):
    return {name: site(*[database(shares[name])] if name in shares else []) for name in ("eu", "us")}, database(
        replicas
    )


CAUSES = {
    "other names": (IN_US, [], {"us": 4}),
    "a taint": ({}, [CLOSED], {"us": 4}),
    "weights": ({"weights": {"eu": 1, "us": 1}}, [], {"eu": 2, "us": 2}),
    "a maximum": ({"bounds": [bound("eu", most=1)]}, [], {"eu": 1, "us": 3}),
    "a minimum elsewhere": ({"bounds": [bound("us", least=1)]}, [], {"eu": 3, "us": 1}),
    "a spread": ({"spread": [{"minGroups": 2}]}, [], {"eu": 3, "us": 1}),
    "a better price": (
        {"minimize": {"cost": 1}},
        [cluster("eu", prices={"cpu": 2}), cluster("us", prices={"cpu": 1})],
        {"us": 4},
    ),
    "other names under Replicate": ({"strategy": "Replicate", **IN_US}, [], {"us": 4}),
    "other names under Hybrid": ({"strategy": "Hybrid", "alpha": 0.5, **IN_US}, [], {"us": 4}),
}


@pytest.mark.parametrize(("spec", "clusters", "moved"), CAUSES.values(), ids=list(CAUSES))
def test_replicas_with_claims_move_only_with_leave(spec, clusters, moved):
    members, db = running(4, eu=4)
    held = fleet_plan([db, policy_for(db, **spec), *clusters], members)
    assert (held.workloads[0].clusters, bool(held.findings)) == ({"eu": 4}, True)
    assert "its claims (data-db-N) hold it in eu: moving them takes failover.stateful" in held.workloads[0].message

    free = fleet_plan([db, policy_for(db, **spec, **AFRESH), *clusters], members)
    assert (free.workloads[0].clusters, bool(free.findings)) == (moved, False)


RESIZES = {
    "a scale-up starts new replicas anywhere": (
        4,
        {"eu": 2},
        {"weights": {"eu": 1, "us": 1}},
        {"eu": 2, "us": 2},
        False,
    ),
    "a scale-down is the user's": (2, {"eu": 2, "us": 2}, {}, {"eu": 1, "us": 1}, False),
    "a scale-down pays for no move": (3, {"eu": 4}, IN_US, {"eu": 3}, True),
    "only what is added follows the policy": (5, {"eu": 4}, IN_US, {"eu": 4, "us": 1}, True),
    "Replicate scales down and adds a member": (1, {"eu": 2}, {"strategy": "Replicate"}, {"eu": 1, "us": 1}, False),
    "Replicate shrinks a held member as it does the others": (
        8,
        {"eu": 10, "us": 10},
        {"strategy": "Replicate", **IN_US},
        {"eu": 8, "us": 8},
        True,
    ),
    "Replicate grows beside a held member": (
        3,
        {"eu": 2, "us": 2},
        {"strategy": "Replicate", **IN_US},
        {"eu": 2, "us": 3},
        True,
    ),
}


@pytest.mark.parametrize(("replicas", "present", "spec", "shares", "fails"), RESIZES.values(), ids=list(RESIZES))
def test_a_workload_with_claims_still_scales(replicas, present, spec, shares, fails):
    members, db = running(replicas, **present)
    plan = fleet_plan([db, policy_for(db, **spec)], members)
    assert (plan.workloads[0].clusters, bool(plan.findings)) == (shares, fails)


@pytest.mark.parametrize(("spec", "shares"), [({}, {"eu": 2}), (IN_US, {})])
def test_replicas_that_were_scaled_to_nothing_return_to_their_volumes(spec, shares):
    members = {"eu": site(*volumes("data-db-0", "data-db-1"), cores=4), "us": site(cores=90)}
    plan = fleet_plan([database(2), policy_for(database(2), **spec)], members)
    assert (plan.workloads[0].clusters, bool(plan.findings)) == (shares, not shares)


def test_a_scale_up_stays_with_the_claim_that_every_replica_mounts():
    web, shared = app(6, claims=["files"]), claim("files", mode="ReadWriteMany")
    members = {"eu": site(app(2, claims=["files"]), shared), "us": site()}
    planned = fleet_plan([web, shared, policy_for(web)], members).workloads[0]
    assert (planned.clusters, planned.message) == ({"eu": 6}, None)


def test_a_leader_worker_sets_claims_hold_it():
    db = database(1)["spec"]
    group = {"size": 2, "workerTemplate": db["template"], "volumeClaimTemplates": db["volumeClaimTemplates"]}
    spec = {"replicas": 1, "leaderWorkerTemplate": group}
    model = document("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "model", "default", spec=spec)
    planned = fleet_plan([model, policy_for(model, **IN_US)], {"eu": site(model), "us": site()}).workloads[0]
    assert planned.clusters == {"eu": 1}


def test_a_claim_that_only_the_copy_still_has_holds_it():
    members, db = running(2, eu=2)
    planned = fleet_plan([with_spec(db, volumeClaimTemplates=[]), policy_for(db, **IN_US)], members).workloads[0]
    assert planned.clusters == {"eu": 2}


def test_an_application_stays_together_with_its_data():
    both = policy_for(app(2), together=True, **IN_US)
    both["spec"]["workloads"].append({"apiVersion": "apps/v1", "kind": "StatefulSet"})
    plan = fleet_plan([app(2), database(2), both], {"eu": site(app(2), database(2)), "us": site()})
    assert [each.clusters for each in plan.workloads] == [{"eu": 2}, {"eu": 2}]
    assert all("its claims (data-db-N) hold it in eu" in each.message for each in plan.workloads)


@pytest.mark.parametrize("spec", [{}, {"strategy": "Replicate", "spread": [{"maxGroups": 1}]}])
def test_a_lost_member_is_not_replaced_without_leave(spec):
    members, db = running(2, eu=2)
    plan = fleet_plan([db, policy_for(db, **spec)], members, lose=["eu"])
    assert (plan.workloads[0].clusters, bool(plan.findings)) == ({"eu": 2}, True)
    assert fleet_plan([db, policy_for(db, **spec, **AFRESH)], members, lose=["eu"]).workloads[0].clusters == {"us": 2}


@pytest.mark.parametrize(
    ("spec", "shares"), [({}, {"us": 8}), ({"strategy": "Hybrid", "alpha": 0.3}, {"us": 6})], ids=["Divide", "Hybrid"]
)
def test_what_an_autoscaler_ran_in_a_lost_member_needs_room(spec, shares):
    limits = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 30}
    hub = [
        app(1),
        document("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=limits),
        policy_for(app(1), **spec),
    ]
    assert fleet_plan(hub, {"eu": site(app(4)), "us": site(app(4))}, lose=["eu"]).workloads[0].clusters == shares
    assert fleet_plan(hub, {"eu": site(app(4)), "us": site(app(4), cores=5)}, lose=["eu"]).findings


def random_rules(choose):
    names = choose.sample("abcd", choose.randint(1, 4))
    strategy = choose.choice([{}, {}, {"strategy": "Replicate"}, {"strategy": "Hybrid", "alpha": 0.3}])
    divisions = [{}, {"fewestClusters": True}, {"weights": {name: choose.randint(1, 3) for name in names}}]
    limits = [{}, {"spread": [{"maxGroups": 2}]}, {"spread": [{"minGroups": 2}]}, {"bounds": [bound("a", most=1)]}]
    division = {} if strategy.get("strategy") == "Replicate" else choose.choice(divisions)
    return strategy | division | choose.choice(limits) | choose.choice([{}, {"clusters": {"names": names}}])


@pytest.mark.parametrize("seed", seeds(60))
def test_a_member_loses_replicas_with_claims_only_to_a_scale_down(seed):
    choose = random.Random(seed)
    present = {name: choose.randint(1, 4) for name in choose.sample("abcd", choose.randint(1, 3))}
    rules, lose = random_rules(choose), choose.sample("abcd", choose.choice([0, 0, 1]))
    least = max(present.values()) if rules.get("strategy") == "Replicate" else sum(present.values())
    db = database(least + choose.choice([0, 0, 2, 5]))
    members = {
        name: site(*[database(present.get(name))] * (name in present), cores=choose.choice([2, 20])) for name in "abcd"
    }

    [planned] = fleet_plan([db, policy_for(db, **rules)], members, lose=lose).workloads

    assert all(planned.clusters.get(name, 0) >= share for name, share in present.items())
    if "strategy" not in rules:
        total = sum(planned.clusters.values())
        assert total == db["spec"]["replicas"] or (planned.message and total < db["spec"]["replicas"])


def contents(hub, members):
    loaded = {name: moorage.load(objects=each) for name, each in members.items()}
    return FleetPlanning(moorage.load(objects=hub), loaded).contents(with_secrets=False)[0]


def test_the_manifests_of_an_allowed_move_retain_the_old_claims():
    db = database(2, **DELETING)
    written = contents([db, policy_for(db, **IN_US, **AFRESH)], {"eu": site(db), "us": site()})
    old, new = (written[name][Ref("apps", "StatefulSet", "default", "db")]["spec"] for name in ("eu", "us"))
    assert (old["replicas"], set(old["persistentVolumeClaimRetentionPolicy"].values())) == (0, {"Retain"})
    assert new.items() >= DELETING.items()


@pytest.mark.parametrize(("asked", "when_scaled"), [("6", "Delete"), ("4", "Retain"), (None, "Retain")])
def test_the_manifests_delete_claims_only_if_the_count_is_known_to_have_fallen(asked, when_scaled):
    copy = with_metadata(database(3, **DELETING), annotations={"moorage.dev/asked": asked} if asked else {})
    db = database(4, **DELETING)
    written = contents([db, policy_for(db)], {"eu": site(copy), "us": site(copy)})
    spec = written["eu"][Ref("apps", "StatefulSet", "default", "db")]["spec"]
    assert (spec["replicas"], spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"]) == (2, when_scaled)


def test_the_manifests_of_a_started_job_keep_its_completions():
    hub = [batch_job(4, 8), policy_for(batch_job(4, 8), weights={"eu": 3, "us": 1})]
    written = contents(hub, {"eu": site(batch_job(2, 4)), "us": site(batch_job(2, 4))})
    specs = [written[name][Ref("batch", "Job", "default", "batch")]["spec"] for name in ("eu", "us")]
    assert [(each["parallelism"], each["completions"]) for each in specs] == [(3, 4), (1, 4)]


@pytest.mark.parametrize("parallelism", [2, 0])
def test_a_finished_job_keeps_its_member_and_is_not_run_again(parallelism):
    done = batch_job(parallelism, 4) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    plan = fleet_plan([batch_job(2, 4), policy_for(done, **AFRESH)], {"eu": site(done), "us": site()}, lose=["eu"])
    assert list(plan.workloads[0].clusters) == ["eu"]


CRON = cron_job(cpu="8")
HOMES = {
    "it goes where its pod fits": ({}, "", [], ["us"], False),
    "so it does under Hybrid": ({"strategy": "Hybrid", "alpha": 0.5}, "", [], ["us"], False),
    "it stays where it is": ({"weights": {"us": 1}}, "eu", [], ["eu"], False),
    "even where it is no longer allowed": (IN_US, "eu", [], ["eu"], True),
    "of several copies one stays": (IN_US, "eu us", [], ["us"], False),
    "it stays with a lost member": ({}, "eu", ["eu"], ["eu"], True),
    "unless it may start afresh": (AFRESH, "eu", ["eu"], ["us"], False),
    "it goes nowhere if it fits nowhere": ({"clusters": {"names": ["eu"]}}, "", [], [], True),
}


@pytest.mark.parametrize(("spec", "holders", "lose", "homes", "fails"), HOMES.values(), ids=list(HOMES))
def test_a_cron_job_has_one_home(spec, holders, lose, homes, fails):
    members = {name: site(*[CRON] * (name in holders), cores=cores) for name, cores in (("eu", 4), ("us", 9))}
    plan = fleet_plan([CRON, policy_for(CRON, **spec)], members, lose=lose)
    assert (plan.objects[0].clusters, bool(plan.findings), plan.warnings) == (homes, fails, [])


def test_a_mistake_in_a_cron_job_names_its_field():
    wrong = cron_job(cpu="plenty")
    with pytest.raises(moorage.InputError, match=r"CronJob default/billing: spec.jobTemplate.spec.template.spec.cont"):
        fleet_plan([wrong, policy_for(wrong)], {"eu": site()})


UNKNOWN = {
    "a pod template": ("kubeflow.org/v1", "Notebook", {"template": app(1)["spec"]["template"]}, True),
    "an image": ("flink.apache.org/v1beta1", "FlinkApplication", {"image": "flink"}, True),
    "a count": ("monitoring.coreos.com/v1", "Prometheus", {"replicas": 2}, True),
    "only a reference": ("tekton.dev/v1", "PipelineRun", {"pipelineRef": {"name": "build"}}, True),
    "no sign of pods": ("cert-manager.io/v1", "Certificate", {"secretName": "tls"}, False),
}


@pytest.mark.parametrize("strategy", [{}, {"strategy": "Hybrid", "alpha": 0.5}, {"strategy": "Replicate"}])
@pytest.mark.parametrize(("api_version", "kind", "spec", "makes_pods"), UNKNOWN.values(), ids=list(UNKNOWN))
def test_an_unknown_kind_that_may_make_pods_is_only_replicated(api_version, kind, spec, makes_pods, strategy):
    obj = document(api_version, kind, "it", "default", spec=spec)
    plan = fleet_plan([obj, policy_for(obj, **strategy)], {"eu": site(), "us": site()})
    if makes_pods and strategy.get("strategy") != "Replicate":
        assert (plan.objects[0].clusters, bool(plan.findings)) == ([], True)
        assert "may make pods" in plan.objects[0].message
    else:
        assert plan.objects[0].clusters == ["eu", "us"]
