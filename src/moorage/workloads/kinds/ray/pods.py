"""The pods of one Ray cluster: what the operator adds to its templates, and which pods it lacks or has too many of."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api import ray
from moorage.api.meta import Labels, Object, is_true
from moorage.api.pod import Container, ContainerPort, Pod, PodTemplate, Resources
from moorage.api.quantity import ResourceList, parse_quantity
from moorage.api.ray import Group, RayCluster, RayClusterSpec, WorkerGroup
from moorage.api.selectors import as_integer
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.making import PodMaker, is_active, is_made_from
from moorage.workloads.kinds.replica_set import first_to_go

CREATED_BY = {"app.kubernetes.io/created-by": "kuberay-operator"}
ORIGIN_KIND, ORIGIN_NAME = "ray.io/originated-from-crd", "ray.io/originated-from-cr-name"
_METRICS = ContainerPort(8080)


def sized(cpu: str, memory: str) -> ResourceList:
    return ResourceList(cpu=parse_quantity(cpu), memory=parse_quantity(memory))


def is_head(pod: Pod) -> bool:
    return pod.metadata.labels.get(ray.NODE_TYPE) == "head"


def is_run_elsewhere(managed_by: str) -> bool:
    return managed_by not in ("", "ray.io/kuberay-operator")


def pods_of(namespace: str, cluster: str, inventory: Inventory) -> list[Pod]:
    labelled = inventory.labelled(namespace, ray.CLUSTER, cluster)
    return [pod for pod in labelled if is_active(pod) and pod.metadata.labels.get(ray.NODE_TYPE) in ("head", "worker")]


def groups_of(spec: RayClusterSpec) -> tuple[Group, ...]:
    return spec.head_group_spec, *spec.worker_group_specs


def workers_of(spec: RayClusterSpec) -> list[int]:
    """The pods that its author asks of each group. An autoscaler writes `replicas` itself."""
    groups = spec.worker_group_specs
    asked = (replace(each, replicas=0) for each in groups) if spec.enable_in_tree_autoscaling else groups
    return [each.wanted * each.num_of_hosts for each in asked]


def group_of(pod: Pod, spec: RayClusterSpec) -> Group | None:
    if is_head(pod):
        return spec.head_group_spec
    name = pod.metadata.labels.get(ray.GROUP)
    return next((each for each in spec.worker_group_specs if each.group_name == name), None)


def differs(pod: Pod, spec: RayClusterSpec) -> bool:
    """From its group's template, in what the operator takes for a change."""
    if (group := group_of(pod, spec)) is None:
        return True
    metadata = replace(group.template.metadata, labels={})
    return not is_made_from(PodTemplate(metadata, replace(group.template.spec, tolerations=())), pod)


def check(spec: RayClusterSpec, path: str) -> list[str]:
    """Raises FieldError for a cluster that the operator would not start. Returns warnings."""
    if not spec.head_group_spec.template.spec.containers:
        raise FieldError(f"{path}.headGroupSpec.template.spec.containers", "at least one container is required")
    names = set[str]()
    for number, group in enumerate(spec.worker_group_specs):
        field = f"{path}.workerGroupSpecs[{number}]"
        if not group.template.spec.containers:
            raise FieldError(f"{field}.template.spec.containers", "at least one container is required")
        if not group.group_name or group.group_name in names:
            raise FieldError(f"{field}.groupName", "each group needs a name of its own")
        if group.min_replicas > group.max_replicas:
            raise FieldError(f"{field}.minReplicas", f"is more than its maxReplicas of {group.max_replicas}")
        if group.suspend and spec.enable_in_tree_autoscaling:
            raise FieldError(f"{field}.suspend", "a group cannot be suspended under enableInTreeAutoscaling")
        names.add(group.group_name)
    if spec.gcs_fault_tolerance_options.backend == "rocksdb":
        return [
            f"the claim of {path}.gcsFaultToleranceOptions is not simulated, so it does not limit where the head goes"
        ]
    return []


def template_of(cluster: RayCluster, group: Group) -> PodTemplate:
    """As the operator completes it."""
    spec, pod, name = cluster.spec, group.template.spec, cluster.metadata.name
    if not pod.containers:
        return group.template
    containers, first = list(pod.containers), list(pod.init_containers)
    main = containers[0]

    def added(name: str, resources: Resources, options: ray.AddedContainer | None = None) -> Container:
        options = options or ray.AddedContainer()
        return Container(name, options.image or main.image, options.resources or resources)

    if isinstance(group, WorkerGroup):
        node_type, group_name = "worker", group.group_name
        first.append(added("wait-gcs-ready", _exactly("200m", "256Mi")))
    else:
        node_type, group_name = "head", "headgroup"
        if spec.enable_in_tree_autoscaling:
            containers.append(added("autoscaler", _exactly("500m", "512Mi"), spec.autoscaler_options))
    if spec.tls_options.enabled:
        first.insert(0, added("wait-for-tls-ip-san", _exactly("50m", "64Mi")))
    if collector := spec.history_server_options.collector_options:
        containers.append(added("collector", Resources(sized("50m", "64Mi"), sized("200m", "256Mi")), collector))
    # On the host's network every port is a host port, so this one keeps the cluster's pods apart.
    has_port = ray.METRICS_PORT in group.ray_start_params or any(each.container_port == 8080 for each in main.ports)
    if pod.host_network and not has_port:
        containers[0] = replace(main, ports=(*main.ports, _METRICS))

    labels = {"app.kubernetes.io/name": "kuberay", "ray.io/is-ray-node": "yes", **CREATED_BY}
    labels |= {"ray.io/identifier": f"{name}-{node_type}"[-63:], **group.template.metadata.labels, **group.labels}
    labels |= {ray.CLUSTER: name, ray.NODE_TYPE: node_type, ray.GROUP: group_name}
    if cluster.metadata.labels.get(ORIGIN_KIND) == ray.RayService.kind:
        labels["ray.io/serve"] = "true" if node_type == "worker" else "false"
    completed = replace(pod, containers=tuple(containers), init_containers=tuple(first))
    return PodTemplate(replace(group.template.metadata, labels=labels), completed)


def _exactly(cpu: str, memory: str) -> Resources:
    return Resources(sized(cpu, memory), sized(cpu, memory))


class Gap(NamedTuple):
    """Between the pods that a cluster has and those that it should have."""

    lacking: int
    made: Iterator[Pod]
    surplus: list[Pod]


def gap(cluster: RayCluster, present: Sequence[Pod], maker: Object, inventory: Inventory) -> Gap:
    """`maker` owns the new pods. Those of a group that the spec no longer has are left running, as by the operator."""
    spec = cluster.spec
    if is_run_elsewhere(spec.managed_by):
        return Gap(0, iter(()), [])
    if spec.suspend:
        return Gap(0, iter(()), list(present))
    lacks_head = not any(map(is_head, present))
    if lacks_head and keeps_first_head(cluster):
        return Gap(0, iter(()), [])
    by_group: dict[str, list[Pod]] = defaultdict(list)
    for pod in present:
        if not is_head(pod):
            by_group[pod.metadata.labels.get(ray.GROUP, "")].append(pod)
    kept = [(each, _kept(each, by_group[each.group_name], spec)) for each in spec.worker_group_specs]

    def made() -> Iterator[Pod]:
        namespace, name = cluster.metadata.namespace, cluster.metadata.name
        if lacks_head:
            head = PodMaker(maker, template_of(cluster, spec.head_group_spec))
            yield head.make(next(inventory.pod_names(namespace, f"{name[:50]}-head")))
        for group, replicas in kept:
            workers = PodMaker(maker, template_of(cluster, group))
            names = inventory.pod_names(namespace, f"{name}-{group.group_name}"[:50].lower() + "-worker")
            taken = {as_integer(pods[0].metadata.labels.get(ray.REPLICA_INDEX, "")) for pods in replicas}
            for index in islice((each for each in count() if each not in taken), max(0, group.wanted - len(replicas))):
                for host in range(group.num_of_hosts):
                    yield workers.make(next(names), own_labels=_place(group, index, host))

    staying = {pod.key for _, replicas in kept for pods in replicas for pod in pods}
    surplus = [pod for group, _ in kept for pod in by_group[group.group_name] if pod.key not in staying]
    lacking = sum(max(0, group.wanted - len(replicas)) * group.num_of_hosts for group, replicas in kept)
    return Gap(lacks_head + lacking, made(), surplus)


def keeps_first_head(cluster: RayCluster) -> bool:
    """Whether it has had a head, and gets no other."""
    is_provisioned = is_true(cluster.status.conditions, "RayClusterProvisioned")
    return is_provisioned and cluster.metadata.annotations.get(ray.KEEPS_FIRST_HEAD) == "true"


def _place(group: WorkerGroup, index: int, host: int) -> Labels:
    if group.num_of_hosts == 1:
        return {ray.REPLICA_INDEX: str(index)}
    return {ray.REPLICA_INDEX: str(index), ray.HOST_INDEX: str(host), ray.REPLICA_NAME: f"{group.group_name}-{index}"}


def _kept(group: WorkerGroup, pods: list[Pod], spec: RayClusterSpec) -> list[list[Pod]]:
    """The replicas that stay. One that lacks a host goes, and under an autoscaler no other but those that it names."""
    hosts = max(1, group.num_of_hosts)
    replicas: dict[str | int, list[Pod]] = defaultdict(list)
    unnamed = count()
    for pod in first_to_go(pods, spreads=False):
        # Older operators name no replicas, and count only pods.
        name = pod.metadata.labels.get(ray.REPLICA_NAME) if hosts > 1 else None
        replicas[name or next(unnamed) // hosts].append(pod)
    named = set(group.scale_strategy.workers_to_delete)
    whole = [
        each for each in replicas.values() if len(each) >= hosts and named.isdisjoint(pod.metadata.name for pod in each)
    ]
    return whole if spec.enable_in_tree_autoscaling else whole[max(0, len(whole) - group.wanted) :]
