"""SparkApplications: a driver, and once that runs, its executors. ScheduledSparkApplications start them."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

from msgspec.structs import replace

from moorage.api import spark
from moorage.api.documents import Body, map_at
from moorage.api.meta import Labels, Object, ObjectMeta
from moorage.api.pod import Pod, PodTemplate
from moorage.api.selectors import as_integer
from moorage.api.spark import DRIVER, EXECUTOR, ScheduledSparkApplication, SparkApplication
from moorage.workloads.changes import Wanted, WorkloadEdit
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, controller_reference
from moorage.workloads.kinds.contract import Fields, Podless, WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, is_active
from moorage.workloads.kinds.reconciler import Reconciler
from moorage.workloads.kinds.runs import is_due
from moorage.workloads.kinds.spark.pods import template_of
from moorage.workloads.kinds.spark.properties import Properties

_ENDED = ("COMPLETED", "FAILED")
_AFTER_THE_DRIVER = "not created until its driver runs"


def _is_driver(pod: Pod) -> bool:
    return pod.metadata.labels.get(spark.ROLE) == DRIVER


class _Reconciler(Reconciler[SparkApplication]):
    """A driver replaces its executors. They go with it, and `restartPolicy` says whether the application runs again."""

    _failures = 0
    _has_ended = False

    def lose(self, pod: Pod) -> str | None:
        app, policy = self.workload, self.workload.spec.restart_policy
        if self._has_ended or pod.key in self.pods:
            return None
        if not _is_driver(pod):
            return super().lose(pod)
        executors = [each for each in self.pods.of(app) if is_active(each) and not _is_driver(each)]
        self.pods.delete([each.key for each in executors])
        self._failures += 1
        attempts = max(1, app.status.execution_attempts) + self._failures - 1
        if policy.type != "Always" and not (policy.type == "OnFailure" and attempts <= policy.on_failure_retries):
            self._has_ended = True
            return f"fails SparkApplication {app.key}, whose restartPolicy does not run it again"
        self.pods.add(self.successor(pod))
        for each in executors:
            self.pods.defer(self.successor(each), _AFTER_THE_DRIVER)
        return None

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        return not any(map(_is_driver, pods))

    def successor(self, pod: Pod) -> Wanted:
        return self.remade(pod, PodMaker(self.workload, self.templates[not _is_driver(pod)]).make(""))

    def sync(self) -> str | None:
        own = [pod for pod in self.pods.of(self.workload) if pod.key in self.pods]
        for driver in filter(_is_driver, own):
            if wanted := self.pods.deferred(driver.key):
                self.pods.add(wanted)
            if not self.pods.is_ready(driver.key):
                return driver.key
        for wanted in filter(None, (self.pods.deferred(pod.key) for pod in own)):
            self.pods.add(wanted)
        return None


class SparkApplicationKind(WorkloadKind[SparkApplication]):
    model = SparkApplication
    reconciler = _Reconciler
    short_names = ("sparkapp",)
    count_field = None
    has_scale = False
    pods_path = ("driver",)
    name_label = spark.APP_NAME
    runs_once = True
    suspend_field = "suspend"
    is_completed_by_server = True
    revised_fields = ("driver", "executor")

    def compared(self, before: Fields, after: Fields) -> tuple[Fields, Fields]:
        """Any other change makes the operator submit it again."""
        muted = {"suspend": None, "timeToLiveSeconds": None}
        return {**before, **muted}, {**after, **muted}

    def extent(self, workload: SparkApplication) -> Sequence[object]:
        try:
            return [_executors(Properties(workload.spec), is_running=False)]
        except FieldError:  # `reconcile` reports it.
            return ()

    def templates(self, workload: SparkApplication) -> list[PodTemplate]:
        try:
            return [template_of(workload, DRIVER), template_of(workload, EXECUTOR)]
        except FieldError:  # `reconcile` reports it.
            return [PodTemplate(), PodTemplate()]

    def added_labels(self, name: str) -> list[Labels]:
        return [{spark.APP_NAME: name, spark.ROLE: role} for role in (DRIVER, EXECUTOR)]

    def queue(self, workload: SparkApplication) -> str:
        return workload.spec.batch_scheduler_options.queue

    def reconcile(self, workload: SparkApplication, inventory: Inventory) -> Shortfall:
        meta, spec, history = workload.metadata, workload.spec, inventory.history
        is_edited = bool(history and history.earlier(workload) and history.is_edited(workload))
        if workload.status.application_state.state in _ENDED and not is_edited:
            return Shortfall()
        labelled = inventory.labelled(meta.namespace, spark.APP_NAME, meta.name)
        present = [pod for pod in labelled if is_active(pod)]
        is_edited = is_edited or (workload.is_new and _are_of_another_spec(present, workload))
        going = present if is_edited or spec.suspend else []
        change = WorkloadEdit(workload, list(going), going) if going else None
        if spec.suspend:
            return Shortfall(change=change)
        _check(workload, "spec")
        given, kept = Properties(spec), [] if going else present
        driver = next(filter(_is_driver, kept), None)
        if not kept and not is_edited and spec.restart_policy.type in ("", "Never") and any(map(_is_driver, labelled)):
            return Shortfall()  # Its driver has ended, and its status has yet to say so.
        executors = [pod for pod in kept if not _is_driver(pod)]
        lacks_driver = spec.mode == "cluster" and driver is None
        is_running = bool(driver.spec.node_name) if driver else bool(executors)
        lacking = max(0, _executors(given, is_running=is_running) - len(executors))
        deferred: dict[str, str] = {}

        def objects() -> Iterator[Object]:
            owner: Object = driver or workload
            if lacks_driver:
                name = given.text("spark.kubernetes.driver.pod.name") or f"{meta.name}-driver"
                if (earlier := inventory.find(Pod, meta.namespace, name)) and is_active(earlier):
                    name = next(inventory.pod_names(meta.namespace, name))
                yield PodMaker(workload, template_of(workload, DRIVER)).make(name)
            maker = PodMaker(owner, template_of(workload, EXECUTOR))
            first = 1 + max(
                (as_integer(pod.metadata.labels.get(spark.EXECUTOR_ID, "")) or 0 for pod in executors), default=0
            )
            for number, name in enumerate(
                islice(inventory.pod_names(meta.namespace, f"{meta.name}-exec"), lacking), first
            ):
                pod = maker.make(name, own_labels={spark.EXECUTOR_ID: str(number)})
                if spec.mode == "cluster" and (lacks_driver or not is_running):
                    deferred[pod.key] = _AFTER_THE_DRIVER
                yield pod

        files = (f"spark.kubernetes.{role}.podTemplateFile" for role in (DRIVER, EXECUTOR))
        warnings = [
            f"the file that {key} names is not read, and may change its pods" for key in files if given.text(key)
        ]
        return Shortfall(lacks_driver + lacking, objects(), warnings, deferred, change)

    def restarted(self, workload: SparkApplication) -> SparkApplication:
        return SparkApplication(workload.metadata, replace(workload.spec, suspend=False))

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(_state(status) in ("RUNNING", "SUCCEEDING", "COMPLETED"))

    def has_ended(self, status: Fields) -> bool:
        return _state(status) in _ENDED

    def make_valid(self, workload: SparkApplication, body: Body) -> None:
        _add_required(body.setdefault("spec", {}))


class ScheduledSparkApplicationKind(Podless):
    """One that is new or changed is planned as one run."""

    model = ScheduledSparkApplication
    short_names = ("scheduledsparkapp",)
    is_known_to_fleet = False
    pods_path = ("template", "driver")
    revised_fields = ("template", "schedule", "suspend", "concurrencyPolicy")
    defaults = {"": {"suspend": False, "concurrencyPolicy": "Allow"}}

    def expand(self, workload: Object, inventory: Inventory) -> Sequence[Object]:
        assert isinstance(workload, ScheduledSparkApplication)
        meta, spec = workload.metadata, workload.spec
        if spec.suspend or not is_due(workload, inventory):
            return ()
        runs = inventory.owned_by(workload, SparkApplication)
        running = [each for each in runs if each.status.application_state.state not in _ENDED]
        if any(each.spec == spec.template for each in running):
            return ()
        names = (f"{meta.name}-next{number or ''}" for number in count())
        name = next(each for each in names if inventory.find(SparkApplication, meta.namespace, each) is None)
        owners = controller_reference(workload)
        run = SparkApplication(
            ObjectMeta(name, namespace=meta.namespace, labels=meta.labels, owner_references=owners), spec.template
        )
        _check(run, "spec.template")
        # Unless runs may overlap, the earlier ones have ended or been deleted by the time that this one starts.
        stopped = (replace(each, spec=replace(each.spec, suspend=True)) for each in running)
        return [run] if spec.concurrency_policy in ("", "Allow") else [*stopped, run]

    def make_valid(self, workload: Object, body: Body) -> None:
        _add_required(map_at(body, "spec", "template"))


def _are_of_another_spec(pods: Sequence[Pod], app: SparkApplication) -> bool:
    """For a dump that lacks the application. Their sizes, their selectors and their number tell."""
    given = Properties(app.spec)
    wanted = {role: template_of(app, role).spec for role in (DRIVER, EXECUTOR)}
    for pod in pods:
        spec = wanted[DRIVER if _is_driver(pod) else EXECUTOR]
        asked = spec.containers[0].resources.requests.items()
        is_as_large = any(asked <= each.resources.requests.items() for each in pod.spec.containers)
        if not (is_as_large and spec.node_selector.items() <= pod.spec.node_selector.items()):
            return True
    is_fixed = not given.is_on("spark.dynamicAllocation.enabled")
    return is_fixed and sum(not _is_driver(pod) for pod in pods) > _executors(given, is_running=True)


def _check(app: SparkApplication, path: str) -> None:
    for role in (DRIVER, EXECUTOR):
        template_of(app, role, path)
    _executors(Properties(app.spec, path), is_running=False)


def _executors(given: Properties, *, is_running: bool) -> int:
    """Under dynamic allocation it starts with the largest of three counts, and may then fall to the least."""
    instances = given.count("spark.executor.instances")
    if not given.is_on("spark.dynamicAllocation.enabled"):
        return instances
    least = given.count("spark.dynamicAllocation.minExecutors")
    return least if is_running else max(least, instances, given.count("spark.dynamicAllocation.initialExecutors"))


def _state(status: Fields) -> object:
    return (status.get("applicationState") or {}).get("state")


def _add_required(spec: Body) -> None:
    required: Body = {"type": "Scala", "sparkVersion": "", "mainApplicationFile": "omitted", DRIVER: {}, EXECUTOR: {}}
    spec |= required | spec
    for role in (DRIVER, EXECUTOR):
        for mount in spec[role].get("volumeMounts", ()):
            mount["mountPath"] = f"/{mount.get('name')}"
        for number, port in enumerate(spec[role].get("ports", ())):
            port |= {"protocol": "TCP", "name": f"port-{number}"} | port
