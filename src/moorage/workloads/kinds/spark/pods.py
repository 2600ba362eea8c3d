"""A driver's or an executor's pod: its template, what Spark makes of that, and what the operator's webhook adds."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from moorage.api import spark
from moorage.api.meta import ObjectMeta
from moorage.api.pod import Container, ContainerPort, PodTemplate, Resources
from moorage.api.quantity import ResourceList, parse_quantity
from moorage.api.spark import DRIVER, SparkApplication, SparkPod, SparkSpec
from moorage.api.storage import ClaimResources, ClaimSource, ClaimSpec, ClaimTemplate, EphemeralSource, Volume
from moorage.workloads.errors import FieldError
from moorage.workloads.kinds.spark.properties import MEBIBYTE, Properties, size

_LEAST_OVERHEAD = 384


def template_of(app: SparkApplication, role: str, path: str = "spec") -> PodTemplate:
    """Raises FieldError for a value that Spark would refuse."""
    spec, given = app.spec, Properties(app.spec, path)
    own: SparkPod = spec.driver if role == DRIVER else spec.executor
    template, prefix = own.template or PodTemplate(), f"spark.kubernetes.{role}."
    pod, name = template.spec, f"spark-kubernetes-{role}"

    main = next((each for each in pod.containers if each.name == name), next(iter(pod.containers), Container(name)))
    others = [each for each in pod.containers if each is not main]
    main = replace(
        main,
        name=main.name or name,
        image=given.text(f"{prefix}container.image", "spark.kubernetes.container.image") or main.image or "spark",
        resources=_resources(spec, own, role, given, main.resources, f"{path}.{role}"),
        ports=(*main.ports, *own.ports, *_ports(role, given)),
    )
    selector = pod.node_selector | given.under("spark.kubernetes.node.selector.") | spec.node_selector
    scheduler = spec.batch_scheduler or own.scheduler_name
    mounted = {each.name for each in own.volume_mounts}
    volumes = (*pod.volumes, *_claims(given, prefix), *(each for each in spec.volumes if each.name in mounted))
    completed = replace(
        pod,
        containers=_joined((main, *others), own.sidecars),
        init_containers=_joined(pod.init_containers, own.init_containers),
        node_selector=selector | given.under(f"{prefix}node.selector.") | own.node_selector,
        affinity=own.affinity or pod.affinity,
        tolerations=pod.tolerations + own.tolerations,
        scheduler_name=scheduler
        or given.text(f"{prefix}scheduler.name", "spark.kubernetes.scheduler.name")
        or pod.scheduler_name,
        priority_class_name=own.priority_class_name or pod.priority_class_name,
        host_network=own.host_network or pod.host_network,
        volumes=tuple({each.name: each for each in volumes}.values()),
    )
    inherited = {key: value for key, value in app.metadata.labels.items() if not key.startswith("kueue.x-k8s.io/")}
    labels = template.metadata.labels | given.under(f"{prefix}label.") | inherited | own.labels
    labels |= {spark.APP_NAME: app.metadata.name, "spark-app-name": app.metadata.name, spark.ROLE: role}
    labels["sparkoperator.k8s.io/launched-by-spark-operator"] = "true"
    annotations = template.metadata.annotations | given.under(f"{prefix}annotation.") | own.annotations
    return PodTemplate(ObjectMeta(labels=labels, annotations=annotations), completed)


def _ports(role: str, given: Properties) -> Iterator[ContainerPort]:
    """On the host's network they keep pods apart. Port 0 stands for any that is free."""
    usual: dict[tuple[str, ...], int] = {("spark.blockManager.port",): 7079}
    if role == DRIVER:
        usual = {("spark.driver.blockManager.port", "spark.blockManager.port"): 7079}
        usual |= {("spark.driver.port",): 7078, ("spark.ui.port",): 4040}
    numbers = (given.count(*keys) if given.text(*keys) else number for keys, number in usual.items())
    return (ContainerPort(number) for number in numbers if 0 < number < 2**16)


def _joined(first: tuple[Container, ...], added: tuple[Container, ...]) -> tuple[Container, ...]:
    names = {each.name for each in first}
    return (*first, *(each for each in added if each.name not in names))


def _resources(spec: SparkSpec, own: SparkPod, role: str, given: Properties, stated: Resources, path: str) -> Resources:
    """Spark overwrites the CPU and memory of a template, and leaves its other resources."""
    cpu = given.quantity(f"spark.kubernetes.{role}.request.cores", f"spark.{role}.cores")
    memory = _mebibytes(spec, role, given) * MEBIBYTE * 1000
    requests = ResourceList(stated.requests, cpu=1000 if cpu is None else cpu, memory=memory)
    limits = ResourceList(stated.limits, memory=_memory_limit(own.memory_limit, f"{path}.memoryLimit") or memory)
    if (most := given.quantity(f"spark.kubernetes.{role}.limit.cores")) is not None:
        limits["cpu"] = most
    devices = f"spark.{role}.resource."
    for key, vendor in given.under(devices).items():
        device, _, option = key.partition(".")
        if option == "vendor" and (amount := given.count(f"{devices}{device}.amount")):
            limits[f"{vendor}/{device}"] = amount * 1000
    if own.gpu.name and own.gpu.quantity > 0:
        limits[own.gpu.name] = own.gpu.quantity * 1000
    return Resources(requests, limits)


def _mebibytes(spec: SparkSpec, role: str, given: Properties) -> int:
    heap = given.mebibytes(f"spark.{role}.memory", 1024)
    factor = given.factor(f"spark.{role}.memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor")
    if factor is None:
        factor = 0.1 if spec.type in ("Java", "Scala") else 0.4
    least = given.mebibytes(f"spark.{role}.minMemoryOverhead", _LEAST_OVERHEAD)
    total = heap + given.mebibytes(f"spark.{role}.memoryOverhead", max(int(heap * factor), least))
    if role != DRIVER and spec.type == "Python":
        total += given.mebibytes("spark.executor.pyspark.memory")
    if role != DRIVER and given.is_on("spark.memory.offHeap.enabled"):
        total += given.mebibytes("spark.memory.offHeap.size", bare_unit=1)
    return total


def _memory_limit(text: str, field: str) -> int:
    """The webhook reads this one, and takes Kubernetes' units too."""
    with suppress(FieldError):
        return size(text or "0", field, 1) * 1000
    try:
        return parse_quantity(text)
    except ValueError as error:
        raise FieldError(field, str(error)) from None


def _claims(given: Properties, prefix: str) -> Iterator[Volume]:
    prefix += "volumes.persistentVolumeClaim."
    for key, claim in given.under(prefix).items():
        name, _, option = key.partition(".options.")
        if option != "claimName":
            continue
        if claim != "OnDemand":
            yield Volume(name=name, persistent_volume_claim=ClaimSource(claim))
            continue
        # Each pod gets a claim of its own, which goes with it.
        options = f"{prefix}{name}.options."
        wanted = ClaimResources(ResourceList(storage=given.quantity(f"{options}sizeLimit") or 0))
        spec = ClaimSpec(("ReadWriteOnce",), wanted, storage_class_name=given.text(f"{options}storageClass") or None)
        yield Volume(name=name, ephemeral=EphemeralSource(ClaimTemplate(spec=spec)))
