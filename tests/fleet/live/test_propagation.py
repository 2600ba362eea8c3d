import json
import time
from collections import Counter

from tests.cli.command import answer, listed
from tests.support.builders import document
from tests.support.fleet_clusters import LONG_RUNNING
from tests.support.live_fleet import (
    ACCOUNT,
    CLUSTER,
    EVENLY,
    KARMADA,
    LWS,
    MOORAGE,
    ON_ONE_WORKER,
    PLACEMENT,
    POLICY,
    config_map,
    container,
    deployment,
    job,
    leader_worker_set,
    patiently,
    policy,
    target,
    wait_for,
)

pytestmark = ON_ONE_WORKER


def images(app, name):
    return {member: container(each)["image"] for member, each in app.copies(name).items()}


def with_image(image):
    return {"spec": {"template": {"spec": {"containers": [container(deployment("any", 1)) | {"image": image}]}}}}


def table(fleet, *arguments):
    head, *rows = (line.split() for line in fleet.hub.plane.kubectl("get", *arguments).splitlines())
    return head, {name: rest for name, *rest in rows}


def test_every_strategy_converges_to_the_plan_and_then_nothing_is_written(fleet, app):
    placed = [
        (deployment("replicate", 2), {"strategy": "Replicate"}),
        (deployment("divide", 7), {"weights": {"eu": 4, "us": 2, "asia": 1}}),
        (deployment("hybrid", 4), {"strategy": "Hybrid", "alpha": 0.25, "weights": {"eu": 1, "us": 2}}),
        (deployment("cheap", 2), {"minimize": {"cost": 1}}),
        (leader_worker_set("model", 3), {"weights": EVENLY}),
    ]
    objects = [app.own(each) for workload, spec in placed for each in (workload, policy(workload, **spec))]
    members = [*fleet.member_flags, f"--member=asia={fleet.kubeconfig('asia', *ACCOUNT)}"]
    plan = answer("fleet", "plan", "-f", "-", *members, stdin=listed(*objects, *fleet.sandbox.cluster_objects()))
    predicted = {each["name"]: each["clusters"] for each in plan["workloads"]}
    assert predicted["replicate"] == {"eu": 2, "us": 2, "asia": 2}
    assert predicted["hybrid"] == {"eu": 2, "us": 3, "asia": 1}

    app.create(*objects)

    for name, shares in predicted.items():
        kind = LWS if name == "model" else "Deployment"
        app.wait_running(name, shares, kind)
        app.wait_reason(name, "Settled", kind)
    pods = Counter(
        name for name, each in fleet.members.items() for _ in each.list("Pod", app.namespace, labelSelector="app=model")
    )
    assert pods == dict.fromkeys(predicted["model"], 3)
    assert pods.total() == 3

    head, rows = table(fleet, "placements", "-n", app.namespace)
    assert head == ["NAME", "SHARES", "READY", "REASON", "AGE"]
    assert rows["divide-deployment"][:-1] == ["asia=1", "eu=4", "us=2", "7/7", "Settled"]
    patiently(lambda: any("asia=1 eu=4 us=2" in each for each in app.events("Placed")), "the event")

    def cores_unaccounted_for():
        # Every pod asks for a tenth of a core, and those of earlier tests may still be leaving.
        pods = fleet["eu"].list("Pod", fieldSelector="status.phase=Running")
        return round(32 - len(pods) / 10 - float(table(fleet, "clusters")[1]["eu"][3]), 1)

    wait_for(cores_unaccounted_for, 0)
    head, rows = table(fleet, "clusters")
    assert head[:5] == ["NAME", "HEALTH", "REGION", "NODES", "FREE-CPU"]
    assert rows["eu"][:3] == ["Ready", "eu-west-1", "2"]

    metric = fleet.controller.metric
    assert metric("moorage_fleet_placements", reason="Settled") == len(placed)
    assert metric("moorage_fleet_leader") == metric("moorage_fleet_hub_reachable") == 1
    assert metric("moorage_fleet_writes_total", cluster="asia", verb="apply", result="success")
    assert fleet.controller.get("/readyz") == (200, "ok")

    def is_quiet():
        before = metric("moorage_fleet_writes_total")
        time.sleep(3)
        return metric("moorage_fleet_writes_total") == before

    def versions():
        stored = [*fleet.hub.list(PLACEMENT, app.namespace)]
        stored += [each for member in fleet.members.values() for each in member.list("Deployment", app.namespace)]
        return [each["metadata"]["resourceVersion"] for each in stored]

    settled = versions()
    # The other members' free resources may still be on their way to the hub.
    assert is_quiet() or is_quiet()
    assert versions() == settled


def test_scaling_an_image_an_override_and_a_deletion_propagate(app):
    web = deployment("web", 3, config="shared")
    app.create(config_map("shared", colour="red"))
    app.place(web, weights=EVENLY)
    app.place(deployment("other", 1, config="shared"), weights={"eu": 1})
    app.wait_running("web", EVENLY)

    app.patch("web", {"spec": {"replicas": 6}})
    app.wait_running("web", {"eu": 2, "us": 2, "asia": 2})
    app.patch("web", {"spec": {"replicas": 3}})
    app.wait_running("web", EVENLY)

    container(web)["image"] = "app:2"
    app.patch("web", web)
    app.patch("shared", {"data": {"colour": "blue"}}, "ConfigMap")
    wait_for(lambda: images(app, "web"), dict.fromkeys(EVENLY, "app:2"))
    wait_for(lambda: [each["data"] for each in app.copies("shared", "ConfigMap").values()], [{"colour": "blue"}] * 3)

    overriders = {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "asia"}]}
    rules = [{"targetCluster": {"clusterNames": ["asia"]}, "overriders": overriders}]
    spec = {"resourceSelectors": [target(web)], "overrideRules": rules}
    app.create(document(KARMADA, "OverridePolicy", "tag", spec=spec))
    wait_for(lambda: images(app, "web"), {"eu": "app:2", "us": "app:2", "asia": "app:asia"})

    app.delete("web")
    wait_for(lambda: (app.copies("web"), app.status("web")), ({}, {}))
    assert list(app.copies("shared", "ConfigMap")) == ["eu"]
    app.delete("other")
    wait_for(lambda: app.copies("shared", "ConfigMap"), {})


def test_a_karmada_policy_places_and_deleting_only_the_policy_leaves_the_copies(app):
    web = deployment("web", 1)
    spec = {"resourceSelectors": [target(web)], "placement": {"clusterAffinity": {"clusterNames": ["eu", "asia"]}}}
    app.create(web, document(KARMADA, "PropagationPolicy", "web", spec=spec))
    app.wait_running("web", {"eu": 1, "asia": 1})

    app.delete("web", f"{KARMADA}/PropagationPolicy")

    app.wait_reason("web", "Held")
    assert app.counts("web") == {"eu": 1, "asia": 1}


def test_a_bundle_is_placed_and_removed(app):
    web = deployment("web", 3, config="settings")
    objects = [web, config_map("settings", colour="red")]
    app.create(document(MOORAGE, "Bundle", "shop", spec={"objects": objects}), policy(web, weights=EVENLY))
    app.wait_running("web", EVENLY)
    assert app.copies("settings", "ConfigMap").keys() == EVENLY.keys()

    app.delete("shop", f"{MOORAGE}/Bundle")

    wait_for(lambda: (app.copies("web"), app.copies("settings", "ConfigMap")), ({}, {}))


def test_drift_in_its_own_fields_is_repaired_and_other_fields_stay(fleet, app):
    web = deployment("web", 3, config="settings")
    web["spec"]["revisionHistoryLimit"] = 4
    app.create(config_map("settings", colour="red", size="9"))
    app.place(web, weights=EVENLY)
    app.wait_running("web", EVENLY)

    fleet["eu"].patch("Deployment", "web", with_image("edited"), app.namespace)
    fleet["eu"].patch("ConfigMap", "settings", {"data": {"size": None, "theirs": "1"}}, app.namespace)
    fleet["us"].patch("Deployment", "web", {"spec": {"replicas": 2, "revisionHistoryLimit": None}}, app.namespace)
    fleet["us"].delete("ConfigMap", "settings", app.namespace)
    fleet["asia"].delete("Deployment", "web", app.namespace)

    wait_for(lambda: images(app, "web"), dict.fromkeys(EVENLY, "app"))
    wait_for(lambda: app.counts("web"), EVENLY)
    assert container(app.copies("web")["eu"])["envFrom"] == container(web)["envFrom"]
    assert app.copies("web")["us"]["spec"]["revisionHistoryLimit"] == 4
    data = {"colour": "red", "size": "9"}
    wait_for(
        lambda: {name: each["data"] for name, each in app.copies("settings", "ConfigMap").items()},
        {"eu": data | {"theirs": "1"}, "us": data, "asia": data},
    )


def test_an_autoscalers_count_is_left_alone(fleet, app):
    web = deployment("web", 4)
    spec = {"scaleTargetRef": target(web), "minReplicas": 2, "maxReplicas": 12}
    app.create(document("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec))
    app.place(web, weights={"eu": 1, "us": 1})
    app.wait_running("web", {"eu": 2, "us": 2})
    assert list(app.copies("web", "autoscaling/v2/HorizontalPodAutoscaler")) == ["eu", "us"]

    # The sandbox has no metrics, so this does what the autoscaler would.
    fleet["eu"].patch("Deployment", "web", {"spec": {"replicas": 4}}, app.namespace, "scale")
    wait_for(lambda: app.status("web")["shares"], "eu=4 us=2")
    app.patch("web", with_image("app:2"))

    wait_for(lambda: images(app, "web"), {"eu": "app:2", "us": "app:2"})
    assert app.counts("web") == {"eu": 4, "us": 2}


def test_someone_elses_object_is_taken_over_only_when_the_policy_says_so(app):
    theirs = deployment("web", 2)
    container(theirs)["image"] = "theirs"
    uid = app.create_in("eu", theirs)["metadata"]["uid"]
    app.place(deployment("web", 2), strategy="Replicate")

    assert "eu" in app.wait_reason("web", "Conflict")["message"]
    wait_for(lambda: images(app, "web"), {"eu": "theirs", "us": "app", "asia": "app"})

    app.patch("web", {"spec": {"takeOver": True}}, POLICY)
    wait_for(lambda: images(app, "web"), dict.fromkeys(EVENLY, "app"))
    assert app.copies("web")["eu"]["metadata"]["uid"] == uid


def test_a_job_is_divided_and_each_part_is_created_once(fleet, app):
    app.place(job("train", 3, LONG_RUNNING), weights={"eu": 2, "us": 1})
    app.wait_reason("train", "Settled", "Job")
    started = app.copies("train", "Job")
    assert {name: each["spec"]["completions"] for name, each in started.items()} == {"eu": 2, "us": 1}

    fleet.finish_job("us", "train", app.namespace)
    wait_for(lambda: [each.get("run") for each in app.status("train", "Job")["clusters"]], ["Started", "Finished"])
    fleet["us"].delete("Job", "train", app.namespace)
    app.delete("train", "Job")
    wait_for(lambda: (app.copies("train", "Job"), app.status("train", "Job")), ({}, {}))
    writes = [line for line in fleet.controller.log.splitlines() if f"Job {app.namespace}/train" in line]
    assert len([line for line in writes if "msg=apply" in line]) == 2
    assert not [line for line in writes if "could not" in line]


def test_deleting_a_namespace_on_the_hub_removes_its_copies(fleet, app):
    app.create(config_map("settings", colour="red"))
    app.place(deployment("web", 3, config="settings"), weights=EVENLY)
    app.wait_running("web", EVENLY)

    fleet.hub.delete("Namespace", app.namespace)

    wait_for(lambda: (app.copies("web"), app.copies("settings", "ConfigMap"), app.status("web")), ({}, {}, {}))
    assert [each["status"]["phase"] for each in app.copies(app.namespace, "Namespace").values()] == ["Active"] * 3


def test_a_kubeconfig_in_a_secret_may_not_run_a_command(fleet, tmp_path):
    config, proof = json.loads(fleet.kubeconfig_text("us", *ACCOUNT)), tmp_path / "ran"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(proof)]}
    config["users"][0]["user"] = {"exec": plugin | {"interactiveMode": "Never"}}
    fleet.hub.create(document(MOORAGE, "Cluster", "extra", spec=fleet.store_kubeconfig("extra", json.dumps(config))))
    try:
        patiently(lambda: "exec" in fleet.hub.get(CLUSTER, "extra").get("status", {}).get("message", ""), "the refusal")
        assert "Cluster extra: spec.kubeconfigSecret" in fleet.hub.get(CLUSTER, "extra")["status"]["message"]
        assert not proof.exists()
    finally:
        fleet.hub.delete(CLUSTER, "extra")
