"""SparkApplications in a plan."""

import pytest

import moorage
from moorage.api.pod import Pod
from moorage.api.requests import pod_requests
from moorage.planning.snapshot import snapshot
from moorage.workloads import prepare
from tests.support.builders import GPU, document, node, pod, storage_class, taint, typed, with_metadata, with_spec
from tests.support.ray import settled

HALF = {"memory": "512m"}
OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "400m"}
PYSPARK = {"spark.executor.pyspark.memory": "500m"}


def application(driver=None, executor=None, conf=None, **fields):
    spec = {
        "type": "Scala",
        "image": "spark",
        "driver": driver or {},
        "executor": executor or {},
        "sparkConf": conf or {},
    }
    return document("sparkoperator.k8s.io/v1beta2", "SparkApplication", "w", "default", spec=spec | fields)


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


def pods_of(app):
    return [each for each in prepare([typed(app)]).objects if type(each) is Pod]


def sizes(app):
    """Each pod's millicores and mebibytes, the driver first."""
    return [(each["cpu"], each["memory"] / 1000 / 2**20) for each in (pod_requests(pod.spec) for pod in pods_of(app))]


# The operator works out the same sums for YuniKorn. These are the figures that its tests expect, at 38082f3.
OPERATORS_FIGURES = {
    "the least overhead": (application(HALF | {"coreLimit": "1200m"}, HALF | {"instances": 2}), [(1000, 896)] * 3),
    "a factor, an overhead and dynamic allocation": (
        application(
            {"cores": 4, "coreRequest": "2000m", "memory": "8g"},
            {"cores": 8, "memory": "64g", "memoryOverhead": "2g", "instances": 4},
            type="Python",
            memoryOverheadFactor="0.3",
            dynamicAllocation={"enabled": True, "initialExecutors": 8, "minExecutors": 2},
        ),
        [(2000, 10649), *[(8000, 67584)] * 8],
    ),
    "Python's factor": (application({"memory": "1g"}, {"memory": "1g"}, type="Python"), [(1000, 1433)] * 2),
    "PySpark's memory": (application(HALF, HALF, PYSPARK, type="Python"), [(1000, 896), (1000, 1396)]),
    "memory off the heap": (application(HALF, HALF, OFF_HEAP, type="Python"), [(1000, 896), (1000, 1296)]),
    "both": (application(HALF, HALF, OFF_HEAP | PYSPARK, type="Python"), [(1000, 896), (1000, 1796)]),
}
DYNAMIC = {"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.minExecutors": "2"}
OTHER_FIGURES = {
    "defaults": (application(), [(1000, 1408)] * 2),
    "sparkConf supplies what is unset": (
        application(conf={"spark.driver.cores": "2", "spark.executor.memory": "10G", "spark.executor.instances": "2"}),
        [(2000, 1408), (1000, 11264), (1000, 11264)],
    ),
    "a field beats it": (
        application({"cores": 3}, {"instances": 0}, {"spark.driver.cores": "2", "spark.executor.instances": "2"}),
        [(3000, 1408)],
    ),
    "a role's factor beats the application's": (
        application(conf={"spark.driver.memoryOverheadFactor": "1"}, memoryOverheadFactor="0.5"),
        [(1000, 2048), (1000, 1536)],
    ),
    "a bare size is in mebibytes": (
        application({"memory": "600", "memoryOverhead": "100"}, HALF),
        [(1000, 700), (1000, 896)],
    ),
    "only Python has PySpark's memory": (application(HALF, HALF, PYSPARK), [(1000, 896)] * 2),
    "dynamic allocation in sparkConf": (application(HALF, HALF, DYNAMIC), [(1000, 896)] * 3),
    "dynamic allocation may start with none": (application(HALF, dynamicAllocation={"enabled": True}), [(1000, 896)]),
    "a client has no pod": (application(executor=HALF, mode="client"), [(1000, 896)]),
    "suspended": (application(suspend=True), []),
    "a template's own container is resized, and the others add": (
        application(
            HALF
            | {
                "template": {
                    "spec": {
                        "containers": [
                            {"name": "logs", "resources": {"requests": {"cpu": "100m"}}},
                            {
                                "name": "spark-kubernetes-driver",
                                "resources": {"requests": {"cpu": "9", "memory": "9Gi"}},
                            },
                        ]
                    }
                },
                "sidecars": [{"name": "proxy", "resources": {"limits": {"memory": "4Mi"}}}],
            },
            {"instances": 0},
        ),
        [(1100, 900)],
    ),
}
FIGURES = OPERATORS_FIGURES | OTHER_FIGURES


@pytest.mark.parametrize(("app", "expected"), FIGURES.values(), ids=list(FIGURES))
def test_requests(app, expected):
    assert sizes(app) == expected


TOLERANT = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
STEERED = {
    "a GPU": application(executor=TOLERANT | {"gpu": {"name": GPU, "quantity": 1}}),
    "a GPU in sparkConf": application(
        executor=TOLERANT,
        conf={"spark.executor.resource.gpu.amount": "1", "spark.executor.resource.gpu.vendor": "nvidia.com"},
    ),
    "a selector": application(executor=TOLERANT | {"nodeSelector": {"pool": "gpu"}}),
    "a selector in sparkConf": application(
        executor=TOLERANT, conf={"spark.kubernetes.executor.node.selector.pool": "gpu"}
    ),
    "a template": application(executor={"template": {"spec": TOLERANT | {"nodeSelector": {"pool": "gpu"}}}}),
}


@pytest.mark.parametrize("app", STEERED.values(), ids=list(STEERED))
def test_an_executor_is_steered_apart_from_its_driver(app):
    special = node("small", "2", labels={"pool": "gpu"}, resources={GPU: "1"}, taints=[taint("gpu")])

    assert [each.node for each in plan(node("large", "64", "256Gi"), special, app).pods] == ["large", "small"]


@pytest.mark.parametrize(("conf", "placed"), [({}, 2), ({"spark.blockManager.port": "0"}, 3)])
def test_on_the_hosts_network_a_node_takes_one_executor_for_each_port(conf, placed):
    app = application(executor={"instances": 2, "hostNetwork": True}, conf=conf)

    assert plan(node("a"), app).summary.placed == placed


def test_the_applications_selector_holds_for_both():
    assert [each.spec.node_selector for each in pods_of(application(nodeSelector={"pool": "a"}))] == [{"pool": "a"}] * 2


def test_each_executor_gets_the_claim_that_it_asks_for_on_demand():
    options = {"claimName": "OnDemand", "storageClass": "fast", "sizeLimit": "9Gi"}
    conf = {
        f"spark.kubernetes.executor.volumes.persistentVolumeClaim.data.options.{key}": value
        for key, value in options.items()
    }

    objects = prepare([typed(storage_class("fast")), typed(application(executor={"instances": 2}, conf=conf))]).objects

    claims = [each for each in objects if each.kind == "PersistentVolumeClaim"]
    assert [(each.class_name, each.size) for each in claims] == [("fast", 9000 * 2**30)] * 2


@pytest.mark.parametrize(("driver", "expected"), [(1, (4, 2)), (9, (0, 6))])
def test_executors_wait_for_the_driver_which_waits_for_none(driver, expected):
    summary = plan(node("a"), application({"cores": driver}, {"instances": 5})).summary

    assert (summary.placed, summary.pending) == expected


def running(app, cores="4"):
    return settled(node("a", cores), app)[1]


@pytest.mark.parametrize(
    ("policy", "moved"),
    [({}, 0), ({"type": "OnFailure"}, 0), ({"type": "OnFailure", "onFailureRetries": 1}, 3), ({"type": "Always"}, 3)],
)
def test_a_lost_driver_ends_it_unless_its_policy_runs_it_again(policy, moved):
    dump = running(application(executor={"instances": 2}, restartPolicy=policy))
    dump = [with_spec(each, nodeName="b") if each["metadata"]["name"] == "w-driver" else each for each in dump]

    result = plan(*dump, node("b"), lose=["b"])

    has_failed = any(each.cause == "job" for each in result.disruption.harmed)
    assert (result.summary.placed, len(result.removed), has_failed) == (moved, 2, not moved)


def test_a_lost_executor_is_replaced_alone():
    dump = running(application(executor={"instances": 2}))
    dump = [with_spec(each, nodeName="b") if each["metadata"]["name"] == "w-exec-p0" else each for each in dump]

    result = plan(*dump, node("b"), lose=["b"])

    assert ([each.node for each in result.pods], result.removed, result.findings) == (["a"], [], [])


@pytest.mark.parametrize(
    ("edit", "made", "removed"),
    [({}, 0, 0), ({"timeToLiveSeconds": 9}, 0, 0), ({"suspend": True}, 0, 2), ({"arguments": ["1"]}, 2, 2)],
)
def test_an_edit_runs_it_again_in_the_room_that_it_had(edit, made, removed):
    result = plan(*running(application(), "2"), application(**edit))

    assert (result.summary.placed, result.summary.pending, len(result.removed)) == (made, 0, removed)


@pytest.mark.parametrize(
    ("executor", "removed"), [({"instances": 2}, 0), ({"instances": 1}, 3), ({"instances": 2, "memory": "2g"}, 3)]
)
def test_its_pods_show_an_edit_where_the_dump_lacks_it(executor, removed):
    dump = [each for each in running(application(executor={"instances": 2})) if each["kind"] != "SparkApplication"]

    result = plan(*dump, application(executor=executor))

    assert (len(result.removed), result.summary.pending) == (removed, 0)


@pytest.mark.parametrize(("instances", "placed", "evicted"), [(2, 3, 2), (7, 7, 6), (9, 7, 6)])
def test_executors_preempt_as_lone_pods_would(instances, placed, evicted):
    urgent = document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=9)
    full = [pod(f"idle-{number}", "1", nodeName="a") for number in range(6)]
    app = application(
        executor={"instances": instances, "priorityClassName": "urgent"}, driver={"priorityClassName": "urgent"}
    )

    summary = plan(node("a", "7"), urgent, *full, app).summary

    assert (summary.placed, summary.evicted) == (placed, evicted)


def test_one_that_has_scaled_itself_down_lacks_nothing():
    dump = running(application(dynamicAllocation={"enabled": True, "initialExecutors": 3, "minExecutors": 1}))

    assert plan(*(each for each in dump if each["metadata"]["name"] not in ("w-exec-p0", "w-exec-p1"))).pods == []


def test_one_that_has_ended_makes_no_pods():
    ended = with_metadata(application(), uid="w") | {"status": {"applicationState": {"state": "COMPLETED"}}}

    assert plan(node("a"), ended).pods == []


@pytest.mark.parametrize(("cores", "victims"), [("2", ["exec", "exec"]), ("3", ["driver", "exec", "exec"])])
def test_a_preemptor_takes_executors_before_the_driver(cores, victims):
    dump = running(application(executor={"instances": 2}), "3")
    urgent = document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=9)

    result = plan(*reversed(dump), urgent, pod("p", cores, priorityClassName="urgent"))

    assert sorted(name.split("-")[1] for each in result.pods for name in each.victims) == victims


def test_a_snapshot_keeps_only_the_properties_that_shape_a_pod():
    conf = (
        {"spark.hadoop.fs.s3a.secret.key": "hunter2", "spark.kubernetes.driverEnv.KEY": "hunter2"} | DYNAMIC | OFF_HEAP
    )
    conf |= PYSPARK | {"spark.driver.memoryOverheadFactor": "1", "spark.kubernetes.executor.request.cores": "2"}
    app = application(conf=conf, type="Python")

    [kept] = snapshot(moorage.load(objects=[app])._manifests)["items"]

    assert "hunter2" not in str(kept)
    assert sizes(kept) == sizes(app)


MISTAKES = {
    "spec.driver.memory: '4Gi' is not a size": application({"memory": "4Gi"}),
    "spec.executor.memoryOverhead": application(executor={"memoryOverhead": "0.5g"}),
    "spec.driver.coreRequest": application({"coreRequest": "some"}),
    "spec.driver.memoryLimit": application({"memoryLimit": "much"}),
    "spec.memoryOverheadFactor": application(memoryOverheadFactor="nan"),
    "spec.sparkConf[spark.executor.instances]": application(conf={"spark.executor.instances": "-1"}),
    "the limit is 1,000,000": application(executor={"instances": 2**30}),
}


@pytest.mark.parametrize("field", MISTAKES)
def test_a_mistake_names_its_object_and_field(field):
    with pytest.raises(moorage.InputError) as raised:
        plan(node("a"), MISTAKES[field])

    assert "SparkApplication default/w" in str(raised.value)
    assert field in str(raised.value)
