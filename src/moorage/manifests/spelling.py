"""Finding fields that were meant to affect placement, and that decoding would drop in silence.

A strict twin of each typed object, which forbids unknown fields and builds next to nothing, clears almost every input.
Only what it refuses is turned into dicts and walked.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from moorage.api import (
    autoscalers,
    controllers,
    devices,
    meta,
    node,
    pod,
    policy,
    ray,
    selectors,
    spark,
    storage,
    topology,
    trainer,
)
from moorage.api.gangs import coscheduling, jobset, kubeflow, lws, model, volcano
from moorage.api.suggestions import closest
from moorage.manifests.documents import Json, to_plain

# Valid fields that the typed objects leave out. One that is missing here costs time, and a warning only if it looks
# like one that affects placement.
_UNREAD: dict[type, str] = {
    meta.Object: "apiVersion kind status",
    meta.ObjectMeta: "generation managedFields finalizers selfLink deletionGracePeriodSeconds",
    meta.OwnerReference: "blockOwnerDeletion",
    meta.Condition: "lastHeartbeatTime lastProbeTime lastTransitionTime lastUpdateTime observedGeneration",
    pod.PodSpec: """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers hostAliases
        hostIPC hostPID hostUsers hostname hostnameOverride imagePullSecrets os readinessGates restartPolicy
        securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
        terminationGracePeriodSeconds""",
    pod.Container: """args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
        restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy
        tty volumeDevices volumeMounts workingDir""",
    node.NodeSpec: "podCIDR podCIDRs providerID externalID configSource",
    node.NodeStatus: "addresses config daemonEndpoints features nodeInfo phase runtimeHandlers volumesAttached",
    node.Taint: "timeAdded",
    controllers.ReplicatedSpec: "minReadySeconds",
    controllers.DeploymentSpec: "progressDeadlineSeconds revisionHistoryLimit",
    controllers.StatefulSetSpec: "persistentVolumeClaimRetentionPolicy revisionHistoryLimit serviceName",
    controllers.DaemonSetSpec: "minReadySeconds revisionHistoryLimit",
    controllers.JobSpec: """backoffLimit backoffLimitPerIndex managedBy manualSelector
        maxFailedIndexes podFailurePolicy podReplacementPolicy successPolicy ttlSecondsAfterFinished""",
    controllers.CronJobSpec: "failedJobsHistoryLimit startingDeadlineSeconds successfulJobsHistoryLimit timeZone",
    controllers.RolloutSpec: """analysis progressDeadlineAbort progressDeadlineSeconds restartAt revisionHistoryLimit
        rollbackWindow""",
    controllers.Canary: """abortScaleDownDelaySeconds analysis antiAffinity canaryMetadata canaryService pingPong
        replicaProgressThreshold scaleDownDelayRevisionLimit scaleDownDelaySeconds stableMetadata stableService""",
    controllers.CanaryStep: "analysis plugin setHeaderRoute setMirrorRoute",
    controllers.Experiment: "analyses analysisRunMetadata dryRun duration scaleDownDelaySeconds",
    controllers.ExperimentTemplate: "metadata name selector service weight",
    controllers.TrafficRouting: "alb ambassador apisix appMesh istio managedRoutes nginx plugins smi traefik",
    controllers.BlueGreen: """abortScaleDownDelaySeconds activeMetadata activeService antiAffinity autoPromotionSeconds
        maxUnavailable postPromotionAnalysis prePromotionAnalysis previewMetadata previewService
        scaleDownDelayRevisionLimit scaleDownDelaySeconds""",
    autoscalers.AutoscalerSpec: "behavior metrics targetCPUUtilizationPercentage",
    autoscalers.KedaTarget: "envSourceContainerName",
    autoscalers.ScaledObjectSpec: "advanced cooldownPeriod fallback initialCooldownPeriod pollingInterval triggers",
    autoscalers.ScaledJobSpec: """envSourceContainerName failedJobsHistoryLimit pollingInterval rolloutStrategy
        scalingStrategy successfulJobsHistoryLimit triggers""",
    autoscalers.ScaledJobRollout: "propagationPolicy",
    controllers.ServiceSpec: "clusterIP clusterIPs ports sessionAffinity type",
    policy.Namespace: "spec",
    policy.PriorityClass: "description",
    policy.RuntimeClass: "handler",
    policy.BudgetSpec: "unhealthyPodEvictionPolicy",
    storage.Volume: "azureFile configMap csi downwardAPI emptyDir hostPath image nfs projected secret",
    storage.EmptyDir: "sizeLimit",
    storage.HostPath: "path type",
    storage.ClaimSource: "readOnly",
    storage.ClaimTemplate: "apiVersion kind status",
    storage.ClaimSpec: "dataSource dataSourceRef",
    storage.ClaimResources: "limits",
    storage.PersistentVolumeSpec: "azureFile hostPath local mountOptions nfs persistentVolumeReclaimPolicy",
    storage.StorageClass: "mountOptions parameters reclaimPolicy",
    storage.CsiNodeDriver: "nodeID topologyKeys",
    devices.ResourceSliceSpec: "partitionTypeAttribute",
    devices.DeviceTaint: "timeAdded",
    devices.DeviceStatus: "data networkData",
    devices.DeviceCondition: "lastTransitionTime message observedGeneration reason",
    jobset.JobSetSpec: "coordinator network ttlSecondsAfterFinished",
    jobset.RestartPolicy: "restartStrategy",
    jobset.ClaimPolicy: "retentionPolicy",
    trainer.MlPolicy: "flux jax torch xgboost",
    trainer.MpiPolicy: "mpiImplementation numProcPerNode sshAuthMountPath",
    trainer.CoschedulingPolicy: "scheduleTimeoutSeconds",
    trainer.PodSpecPatch: """containers imagePullSecrets initContainers securityContext serviceAccountName
        terminationGracePeriodSeconds""",
    trainer.RuntimePatch: "time",
    trainer.RuntimeReference: "apiGroup",
    trainer.Trainer: "args command env numProcPerNode",
    trainer.TrainJobSpec: "activeDeadlineSeconds initializer",
    lws.LeaderWorkerSetSpec: "networkConfig",
    lws.LeaderWorkerTemplate: "persistentVolumeClaimRetentionPolicy restartPolicy",
    volcano.VolcanoJobSpec: "maxRetry minSuccess plugins policies runningEstimate ttlSecondsAfterFinished",
    volcano.Task: "maxRetry policies topologyPolicy",
    volcano.DependsOn: "iteration",
    volcano.JobVolume: "volumeClaim volumeClaimName",
    volcano.PodGroupSpec: "minResources",
    ray.RayClusterSpec: "authOptions headServiceAnnotations networkPolicy rayVersion",
    ray.Group: "enableIngress headService idleTimeoutSeconds ingressOptions priority resources serviceType",
    ray.AddedContainer: """args command env envFrom idleTimeoutSeconds imagePullPolicy securityContext upscalingMode
        version volumeMounts""",
    ray.FaultTolerance: "externalStorageNamespace redisAddress redisPassword redisUsername storage",
    ray.RayJobSpec: """activeDeadlineSeconds deletionStrategy entrypoint entrypointNumCpus entrypointNumGpus
        entrypointResources jobId metadata preRunningDeadlineSeconds runtimeEnvYAML submitterConfig
        ttlSecondsAfterFinished""",
    ray.RayCronJobSpec: "timeZone",
    ray.RayServiceSpec: """deploymentUnhealthySecondThreshold excludeHeadPodFromServeSvc rayClusterDeletionDelaySeconds
        serveConfigV2 serveService serviceUnhealthySecondThreshold""",
    ray.ServiceUpgrade: "clusterUpgradeOptions",
    spark.SparkSpec: """arguments deps driverIngressOptions driverPodDisruptionBudget failureRetries hadoopConf
        hadoopConfigMap imagePullPolicy imagePullSecrets mainApplicationFile mainClass monitoring proxyUser
        pythonVersion retryInterval sparkConfigMap sparkUIOptions sparkVersion timeToLiveSeconds""",
    spark.SparkPod: """configMaps deleteOnTermination dnsConfig env envFrom envSecretKeyRefs envVars hostAliases
        javaOptions kubernetesMaster lifecycle podSecurityContext secrets securityContext serviceAccount
        serviceAnnotations serviceLabels shareProcessNamespace terminationGracePeriodSeconds""",
    spark.Mount: "mountPath mountPropagation readOnly recursiveReadOnly subPath subPathExpr",
    spark.DynamicAllocation: "maxExecutors shuffleTrackingEnabled shuffleTrackingTimeout",
    spark.RestartPolicy: "onFailureRetryInterval onSubmissionFailureRetries onSubmissionFailureRetryInterval",
    spark.BatchOptions: "priorityClassName resources",
    spark.ScheduledSparkSpec: "failedRunHistoryLimit successfulRunHistoryLimit timeZone",
    coscheduling.CoschedulingSpec: "minResources scheduleTimeoutSeconds",
    kubeflow.RunPolicy: "activeDeadlineSeconds ttlSecondsAfterFinished",
    kubeflow.SchedulingPolicy: "minResources priorityClass scheduleTimeoutSeconds",
    kubeflow.ElasticPolicy: "maxRestarts nProcPerNode rdzvBackend rdzvConf rdzvHost rdzvId rdzvPort standalone",
    kubeflow.Metric: "containerResource external object pods resource",
    kubeflow.PyTorchJobSpec: "nprocPerNode",
    kubeflow.TFJobSpec: "successPolicy",
    kubeflow.MPIJobSpec: "mainContainer mpiImplementation slotsPerWorker sshAuthMountPath",
}

# These say nothing but where a pod may go, so any stray field in them was meant to affect placement.
ONLY_PLACEMENT: frozenset[type] = frozenset(
    {
        pod.Affinity,
        pod.PodAffinity,
        pod.PodAffinityTerm,
        pod.WeightedPodAffinityTerm,
        pod.Resources,
        pod.TopologySpreadConstraint,
        pod.PodResourceClaim,
        devices.CapacityRequirements,
        devices.CelSelector,
        devices.Device,
        devices.DeviceAttribute,
        devices.DeviceCapacity,
        devices.DeviceClaim,
        devices.DeviceClassSpec,
        devices.DeviceConstraint,
        devices.DeviceRequest,
        devices.DeviceSelector,
        devices.DeviceSubRequest,
        devices.DeviceTaintSelector,
        devices.DeviceToleration,
        devices.ExactDeviceRequest,
        devices.ResourceClaimSpec,
        devices.ResourceClaimTemplateSpec,
        node.Taint,
        node.Toleration,
        selectors.LabelSelector,
        selectors.LabelSelectorRequirement,
        selectors.NodeAffinity,
        selectors.NodeSelector,
        selectors.NodeSelectorRequirement,
        selectors.NodeSelectorTerm,
        selectors.PreferredSchedulingTerm,
        model.NetworkTopology,
        lws.LwsSubGroupPolicy,
        volcano.PartitionPolicy,
        volcano.SubGroupPolicy,
        topology.HyperNodeSpec,
        topology.KueueTopologySpec,
    }
)
# Fields that people put at the wrong level.
_OFTEN_MISPLACED = re.compile(
    "affinity|allocatable|capacity|completions|containers|hostNetwork|hostPort|initContainers|labels|limits|namespace"
    "|nodeAffinity|nodeName|nodeSelector|parallelism|podAffinity|podAntiAffinity|priorityClassName|replicas|requests"
    "|resources|runtimeClassName|schedulerName|schedulingGates|storageClassName|suspend|taints|template|tolerations"
    "|topologySpreadConstraints|unschedulable|volumeClaimTemplates|volumes|matchLabels|matchExpressions"
    "|highestTierAllowed|leaderTemplate|minMember|networkTopology|partitionPolicy|size|subGroupPolicy|workerTemplate"
)


def unread_fields(struct: type) -> list[str]:
    return [name for base in struct.__mro__ for name in _UNREAD.get(base, "").split()]


class _Part(NamedTuple):
    struct: type
    is_list: bool
    is_map: bool = False
    """Whether its keys are names that the user chooses."""


class SpellingCheck:
    """Checks JSON for an object of type `root`, or for one of its top-level fields alone."""

    def __init__(self, root: type, *, only: str = "", leaving_out: str = "") -> None:
        self._root = root
        self._path = (only,) if only else ()
        part = _fields(root)[only] if only else None
        self._struct = part.struct if part else root
        self._left_out = leaving_out
        self._decode_strictly: Callable[[Json], object] = msgspec.json.Decoder(
            _strict_twin(self._struct, leaving_out)
        ).decode

    def mistakes(self, json: Json) -> tuple[str, ...]:
        try:
            self._decode_strictly(json)
        except msgspec.ValidationError:
            value = to_plain(json)
            if isinstance(value, dict):
                value.pop(self._left_out, None)
            return tuple(dict.fromkeys(self._walk(value, self._struct, self._path)))
        return ()

    def _walk(self, value: Any, struct: type, path: tuple[str, ...]) -> Iterator[str]:
        if isinstance(value, list):
            for each in value:
                yield from self._walk(each, struct, path)
        elif isinstance(value, dict):
            fields = _fields(struct)
            for key, item in value.items():
                if key not in fields:
                    if advice := _advice(self._root, struct, path, key):
                        yield f"{_dotted((*path, key))}: unknown field, ignored{advice}"
                elif (part := fields[key]) and part.is_map:
                    for name, each in item.items() if isinstance(item, dict) else ():
                        yield from self._walk(each, part.struct, (*path, key, name))
                elif part:
                    yield from self._walk(item, part.struct, (*path, f"{key}[]" if part.is_list else key))


@lru_cache(maxsize=1024)
def _advice(root: type, struct: type, path: tuple[str, ...], key: str) -> str:
    """How to end the warning about an unknown field, or "" if it has nothing to do with placement."""
    if _OFTEN_MISPLACED.fullmatch(key) and (homes := [each for each in _paths(root) if each[-1] == key]):
        home = max(homes, key=lambda each: (_shared_length(each, path), -len(each)))
        return f"; it belongs at {_dotted(home)}"
    if key == "networkTopology":
        return "; only a LeaderWorkerSet and Volcano's Job and PodGroup have it"
    if meant := closest(key, tuple(_fields(struct))):
        return f"; did you mean {meant}?" if meant in _read_fields(struct) else ""
    if struct in ONLY_PLACEMENT or (key == "spec" and not path):
        return f"; the fields here are {', '.join(_read_fields(struct))}"
    return ""


def _shared_length(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return next((n for n, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]), len(second))


def _dotted(path: tuple[str, ...]) -> str:
    return ".".join(path)


def _paths(struct: type) -> Iterator[tuple[str, ...]]:
    for name, part in _read_fields(struct).items():
        yield (name,)
        if part:
            step = f"{name}[]" if part.is_list else f"{name}.*" if part.is_map else name
            yield from ((step, *rest) for rest in _paths(part.struct))


@cache
def _read_fields(struct: type) -> dict[str, _Part | None]:
    return {field.encode_name: _part(field.type) for field in msgspec.structs.fields(struct)}


@cache
def _fields(struct: type) -> dict[str, _Part | None]:
    """Every valid field, with its type if that is a struct or a list of structs."""
    return dict.fromkeys(unread_fields(struct)) | _read_fields(struct)


def _part(annotation: Any) -> _Part | None:
    origin = get_origin(annotation)
    if origin is None:
        is_struct = isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)
        return _Part(annotation, is_list=False) if is_struct else None
    inner = next(filter(None, map(_part, get_args(annotation))), None)
    if inner and origin is dict:
        return None if inner.is_list or inner.is_map else inner._replace(is_map=True)
    return _Part(inner.struct, is_list=True) if inner and origin in (tuple, list) else inner


@cache
def _strict_twin(struct: type, leaving_out: str = "") -> type:
    fields: list[tuple[str, Any, Any]] = []
    for number, (name, part) in enumerate(_fields(struct).items()):
        annotation: Any = msgspec.Raw
        if part and name != leaving_out:
            twin = _strict_twin(part.struct)
            many = dict[str, twin] if part.is_map else tuple[twin, ...]  # type: ignore[valid-type]
            annotation = (many if part.is_list or part.is_map else twin) | None
        fields.append((f"field{number}", annotation, msgspec.field(default=None, name=name)))
    return msgspec.defstruct(struct.__name__, fields, forbid_unknown_fields=True, gc=False)
