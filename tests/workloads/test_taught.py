"""Custom resources that a file of kinds describes."""

import json
from pathlib import Path

import pytest

import moorage
from moorage.fleet.offline.plan import FleetPlanning
from tests.cli import command
from tests.support.builders import (
    HOSTNAME,
    ZONE,
    claim,
    document,
    node,
    pod_spec,
    running,
    storage_class,
    with_metadata,
    with_spec,
)
from tests.support.small_fleets import policy_for

EXAMPLES = Path(__file__).parents[2] / "examples" / "kinds"
KINDS = [EXAMPLES / "cloudnative-pg.yaml", EXAMPLES / "prometheus-operator.yaml"]
NODES = [storage_class(), *(node(f"n{number}", zone="east") for number in range(1, 5))]
CACHE = """
apiVersion: example.com/v1
kind: Cache
podSets:
- count: $(spec.size)
  selector: {cache: $(metadata.name)}
  resources: $(spec.resources)
"""


def asking(cpu):
    return {"requests": {"cpu": cpu}}


def postgres(instances=3, cpu="1", **spec):
    spec = {"instances": instances, "resources": asking(cpu), "storage": disk("1Gi"), **spec}
    return document("postgresql.cnpg.io/v1", "Cluster", "pg", "default", spec=spec)


def disk(size):
    return {"size": size, "storageClass": "standard"}


def monitoring(kind="Prometheus", version="v1", **spec):
    return document(f"monitoring.coreos.com/{version}", kind, "main", "default", spec=spec)


def cache(**spec):
    return document("example.com/v1", "Cache", "c", "default", spec=spec)


def owned(obj, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return with_metadata(obj, ownerReferences=[reference | {key: owner["metadata"][key] for key in ("name", "uid")}])


def running_postgres(serials=(1, 2, 4), **spec):
    """The third instance was once replaced."""
    cluster = with_metadata(postgres(**spec), uid="pg")
    labels = {"cnpg.io/cluster": "pg", "cnpg.io/podRole": "instance"}
    pods = (running(f"pg-{n}", f"n{n}", "1", labels=labels, claims=[f"pg-{n}"]) for n in serials)
    return [cluster, *(owned(each, cluster) for each in pods), *(claim(f"pg-{n}") for n in serials)]


def running_prometheus():
    server = with_metadata(monitoring(replicas=2, resources=asking("1")), uid="main")
    labels = {"app.kubernetes.io/name": "prometheus", "app.kubernetes.io/managed-by": "prometheus-operator"}
    labels |= dict.fromkeys(("app.kubernetes.io/instance", "operator.prometheus.io/name", "prometheus"), "main")
    labels["operator.prometheus.io/shard"] = "0"
    template = {"metadata": {"labels": labels}, "spec": pod_spec("1")}
    spec = {"replicas": 2, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}, "template": template}
    made = owned(with_metadata(document("apps/v1", "StatefulSet", "prometheus-main", spec=spec), uid="sts"), server)
    pods = (owned(running(f"prometheus-main-{n}", f"n{n + 1}", "1", labels=labels), made) for n in range(2))
    return [server, made, *pods]


def plan(*objects, kinds=KINDS, nodes=NODES, **options):
    return moorage.plan(moorage.load(objects=[*nodes, *objects], kinds=kinds), **options)


def places(result):
    return {pod.name: pod.node for pod in result.pods}


@pytest.fixture
def kinds(tmp_path):
    def written(text=CACHE, name="kinds.yaml"):
        (tmp_path / name).write_text(text)
        return [tmp_path / name]

    return written


def test_a_few_lines_are_enough(kinds):
    result = plan(cache(size=5, resources=asking("3")), kinds=kinds())

    assert (result.summary.placed, result.summary.pending, result.unplanned) == (4, 1, [])
    assert {pod.workload for pod in result.pods} == {"Cache/c"}


def test_what_one_input_was_taught_is_unknown_to_another(kinds):
    objects = [*NODES, cache(size=2, spare=3, resources=asking("1"))]
    lessons = (kinds(), kinds(CACHE.replace("spec.size", "spec.spare"), "other.yaml"), [])
    first, second, untaught = [moorage.load(objects=objects, kinds=each) for each in lessons]

    assert [moorage.plan(each).summary.placed for each in (first, second, untaught, first)] == [2, 3, 0, 2]
    [doubt] = moorage.plan(untaught).findings
    assert doubt.code == "unplanned"
    assert "--kinds FILE" in doubt.message


def test_another_version_stays_unknown(kinds):
    other = cache(replicas=2) | {"apiVersion": "example.com/v2"}

    assert plan(other, kinds=kinds()).unplanned == ["Cache/c"]


@pytest.mark.parametrize(
    ("affinity", "nodes_used"),
    [
        ({}, 3),
        ({"podAntiAffinityType": "required", "topologyKey": ZONE}, 1),
        ({"nodeSelector": {HOSTNAME: "n2"}}, 1),
        ({"nodeSelector": {"absent": "yes"}}, 0),
    ],
)
def test_postgres_instances_follow_the_clusters_affinity(affinity, nodes_used):
    found = places(plan(postgres(affinity=affinity)))

    assert sorted(found) == ["pg-1", "pg-2", "pg-3"]
    assert len(set(found.values()) - {None}) == nodes_used


@pytest.mark.parametrize(("enabled", "placed"), [(True, 1), (False, 3)])
def test_postgres_anti_affinity_can_be_turned_off(enabled, placed):
    affinity = {"enablePodAntiAffinity": enabled, "podAntiAffinityType": "required"}

    assert plan(postgres(affinity=affinity), nodes=NODES[:2]).summary.placed == placed


def test_postgres_claims_count_against_a_quota():
    quota = document("v1", "ResourceQuota", "disks", "default", spec={"hard": {"requests.storage": "15Gi"}})
    cluster = postgres(walStorage=disk("2Gi"), tablespaces=[{"name": "cold", "storage": disk("4Gi")}])

    [refused] = [pod for pod in plan(quota, cluster).pods if pod.node is None]

    assert refused.name == "pg-3"
    assert "pg-3-wal" in refused.message


@pytest.mark.parametrize(
    ("workload", "names", "memory"),
    [
        (monitoring(shards=2), ["prometheus-main-0", "prometheus-main-shard-1-0"], 2 * 50),
        (monitoring(thanos={"resources": {"requests": {"memory": "1Gi"}}}), ["prometheus-main-0"], 1074),
        (
            monitoring(containers=[{"name": "config-reloader", "resources": {"limits": {"memory": "1Gi"}}}]),
            ["prometheus-main-0"],
            50,
        ),
        (monitoring("PrometheusAgent", "v1alpha1"), ["prom-agent-main-0"], 50),
        (monitoring("Alertmanager", replicas=2), ["alertmanager-main-0", "alertmanager-main-1"], 2 * 250),
        (monitoring("ThanosRuler", resources={"requests": {"memory": "30Mi"}}), ["thanos-ruler-main-0"], 80),
    ],
)
def test_the_prometheus_operators_pods_have_their_names_and_sizes(workload, names, memory):
    exact, short = (plan(workload, nodes=[node("n", memory=f"{each}Mi")]) for each in (memory, memory - 1))

    assert places(exact) == dict.fromkeys(names, "n")
    assert short.summary.pending == 1
    assert exact.warnings == []


@pytest.mark.parametrize(("scope", "placed"), [("OnResource", 3), ("OnShard", 4)])
def test_a_prometheus_spreads_over_all_shards_or_each(scope, placed):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "additionalLabelSelectors": scope}
    nodes = [node("a", zone="a"), node("b", zone="b"), node("c", zone="c"), node("full", "0", zone="d")]
    result = plan(monitoring(shards=2, replicas=2, topologySpreadConstraints=[rule]), nodes=nodes)

    assert (result.summary.placed, result.warnings) == (placed, [])


def test_an_object_outside_the_description_is_a_doubt():
    result = plan(monitoring("PrometheusAgent", "v1alpha1", mode="DaemonSet"))

    assert (result.pods, result.unplanned) == ([], ["PrometheusAgent/main"])
    assert 'spec.mode != "DaemonSet"' in result.findings[0].message


@pytest.mark.parametrize("dump", [running_postgres(), running_prometheus(), running_prometheus()[::-1][:2]])
def test_pods_that_run_are_counted_once_and_a_drain_replaces_them(dump):
    assert plan(*dump).pods == []
    [moved] = plan(*dump, drain=["n1"]).pods
    assert moved.node not in (None, "n1")


def test_without_its_stateful_set_the_pods_still_count():
    server, _, *pods = running_prometheus()

    assert plan(server, *pods).pods == []


def test_a_stateful_sets_missing_pod_is_made_once():
    assert list(places(plan(*running_prometheus()[:-1]))) == ["prometheus-main-1"]


def test_a_drain_moves_pods_that_the_plan_itself_makes():
    result = plan(postgres(), drain=["n1", "n2"])

    assert set(places(result).values()) == {"n3", "n4"}


@pytest.mark.parametrize(
    ("dump", "manifest", "made", "removed"),
    [
        (running_postgres(), postgres(), [], []),
        (running_postgres(), postgres(4), ["pg-3"], []),
        (running_postgres(), postgres(2), [], ["default/pg-4"]),
        (running_prometheus(), monitoring(replicas=3, resources=asking("1")), ["prometheus-main-2"], []),
        (running_prometheus(), monitoring(replicas=1, resources=asking("1")), [], ["default/prometheus-main-1"]),
        (
            running_postgres(),
            with_metadata(postgres(), annotations={"cnpg.io/hibernation": "on"}),
            [],
            ["default/pg-1", "default/pg-2", "default/pg-4"],
        ),
    ],
)
def test_a_manifest_scales_what_runs(dump, manifest, made, removed):
    result = plan(*dump, manifest)

    assert (list(places(result)), sorted(result.removed), result.rollouts) == (made, removed, [])


@pytest.mark.parametrize(("cpu", "updated", "stalled"), [("2", 3, False), ("5", 0, True)])
def test_a_new_size_is_rolled_out_one_pod_at_a_time(cpu, updated, stalled):
    result = plan(*running_postgres(), postgres(cpu=cpu))

    [rollout] = result.rollouts
    assert (rollout.replicas, rollout.updated, rollout.stalled) == (3, updated, stalled)
    assert result.summary.pending == stalled


def test_deleting_it_frees_its_pods(tmp_path):
    (tmp_path / "pg.json").write_text(json.dumps(postgres()))

    result = plan(*running_postgres(), delete=[tmp_path / "pg.json"])

    assert (len(result.removed), result.findings) == (3, [])


def test_a_snapshot_keeps_what_is_read_and_no_secret(tmp_path):
    sidecar = {"name": "proxy", "env": [{"name": "TOKEN", "value": "hunter2"}], "resources": asking("3")}
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
    server = monitoring(replicas=5, containers=[sidecar], remoteWrite=[{"bearerToken": "hunter2"}], thanos={})
    objects = [with_spec(server, topologySpreadConstraints=[rule]), postgres(walStorage=disk("2Gi"), secret="hunter2")]
    flags = [f"--kinds={each}" for each in KINDS]

    kept = command.answer("snapshot", "-f", "-", *flags, stdin=command.listed(*NODES, *objects))

    assert "hunter2" not in json.dumps(kept)
    assert plan(*kept["items"], nodes=[]).pods == plan(*objects).pods


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["plan"], "3 pods placed"),
        (["capacity", "cluster/pg"], "4 more"),
        (["explain", "cluster/pg"], "pg-1"),
        (["resilience"], "none would strand"),
        (["compare", "--preset=default", "--preset=pack"], "pack"),
    ],
)
def test_each_command_that_plans_takes_the_flag(arguments, said):
    done = command.moorage(*arguments, "-f", "-", "--kinds", KINDS[0], stdin=command.listed(*NODES, postgres()))

    assert (done.returncode, done.stderr) == (0, "")
    assert said in done.stdout


def fleet_plan(workload, members, **options):
    loaded = {name: moorage.load(objects=each, kinds=KINDS) for name, each in members.items()}
    hub = moorage.load(objects=[workload, policy_for(workload)], kinds=KINDS)
    return FleetPlanning(hub, loaded, **options).result()


def test_a_fleet_gives_it_whole_to_a_member_with_room():
    result = fleet_plan(postgres(cpu="3"), {"large": NODES, "small": NODES[:3]})

    assert ([each.clusters for each in result.workloads], result.summary.placed) == ([{"large": 1}], 3)
    assert result.findings == []


def test_in_a_fleet_it_stays_where_it_runs_and_its_claims_hold_it_there():
    members = {"a": NODES, "home": [*NODES, *running_postgres()]}

    settled, lost = (fleet_plan(postgres(), members, lose=each).workloads[0] for each in ([], ["home"]))

    assert (settled.clusters, settled.message) == ({"home": 1}, None)
    assert "a" not in lost.clusters
    assert "failover.stateful" in lost.message


def test_in_a_fleet_a_larger_count_needs_room_too():
    [grown] = fleet_plan(postgres(instances=30), {"home": [*NODES, *running_postgres()]}).workloads

    assert "room for 0 of 1" in grown.message


def test_fleet_plan_takes_the_flag(tmp_path):
    (tmp_path / "eu.json").write_text(command.listed(*NODES))
    flags = ["-f", "-", "--kinds", KINDS[0], f"--cluster=eu={tmp_path / 'eu.json'}", "--out", tmp_path / "out"]

    result = command.answer("fleet", "plan", *flags, stdin=command.listed(postgres(), policy_for(postgres())))

    assert (result["summary"]["placed"], result["unplanned"]) == (3, [])
    assert any("instances: 3" in each.read_text() for each in (tmp_path / "out" / "eu").glob("*.yaml"))


def test_a_fleet_names_the_field_of_a_bad_manifest():
    with pytest.raises(moorage.InputError, match=r"Cluster default/pg: .*spec\.instances"):
        fleet_plan(postgres("three"), {"a": NODES})


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("podSets:", "podsets:", "podsets: unknown field (did you mean podSets?)"),
        ("example.com/v1", "v1", "apiVersion: expected a custom resource's"),
        ("count:", "cont:", "podSets[0].cont: unknown field (did you mean count?)"),
        ("$(spec.size)", "spec.size", "podSets[0].count: expected a number, or a reference"),
        ("$(spec.size)", "$(size)", "podSets[0].count: 'size' is not known"),
        ("$(spec.size)", "$(spec.size", "podSets[0].count: a $( is not closed"),
        ("$(spec.size)", "$(spec..size)", "podSets[0].count: 'spec..size' is neither a path"),
        ("$(spec.size)", "{$if: spec.size}", "podSets[0].count.$if: unknown operator"),
        ("  selector: {cache: $(metadata.name)}\n", "", "podSets[0].selector: missing"),
        ("  resources: $(spec.resources)\n", "", "podSets[0]: give a template, or resources"),
        ("$(spec.resources)", "spec.resources", "podSets[0].resources: expected"),
        ("$(spec.resources)", "{requests: {cpu: lots}}", "podSets[0].resources.requests: cpu"),
        ("resources:", "template: {spec: {nodeSelctor: $(spec.on)}}\n  resources:", "did you mean nodeSelector?"),
        ("resources:", "claims: [{name: data, spec: {}}]\n  resources:", "claims[0].name: it must hold $(pod)"),
        ("- count", "- $for: spec.pools\n  count", "podSets[0].$for: expected NAME in PATH"),
        (
            "podSets:",
            "podSets: [{selector: {a: b}, resources: {}}]\n---" + CACHE.partition("podSets")[0] + "podSets:",
            "described already",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_name_the_kind_and_the_field(kinds, old, new, complaint):
    with pytest.raises(moorage.InputError, match=r"kinds\.yaml:\d+: Cache: ") as refusal:
        moorage.load(kinds=kinds(CACHE.replace(old, new)))

    assert complaint in str(refusal.value)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({}, "spec.size: missing"),
        ({"size": "many"}, "from spec.size: Expected int"),
        ({"size": 1, "resources": asking("lots")}, "from spec.resources: cpu"),
        ({"size": 2_000_000}, "the limit is 1,000,000"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_own_field(kinds, spec, complaint):
    with pytest.raises(moorage.InputError, match="Cache default/c: ") as refusal:
        plan(cache(**spec), kinds=kinds())

    assert complaint in str(refusal.value)


def test_a_stored_object_that_cannot_be_read_only_gets_a_warning(kinds):
    result = plan(with_metadata(cache(size="many"), uid="c"), kinds=kinds())

    assert "not planned, because" in result.warnings[0]


def test_a_slip_for_a_field_that_the_file_reads_is_a_doubt():
    slipped = postgres(affinity={"nodeSelecter": {"pool": "db"}}, walStorage=disk("1Gi"))
    slipped["spec"]["instancs"] = slipped["spec"].pop("instances")

    assert [each.message.split(": ", 2)[2] for each in plan(slipped).findings] == [
        "spec.affinity.nodeSelecter: not read; did you mean nodeSelector?",
        "spec.instancs: not read; did you mean instances?",
    ]


def test_a_misspelling_in_the_object_is_a_doubt():
    [doubt] = plan(postgres(affinity={"tolerations": [{"key": "db", "efect": "NoSchedule"}]})).findings

    assert doubt.code == "misspelt"
