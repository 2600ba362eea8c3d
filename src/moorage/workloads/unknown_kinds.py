"""Whether an object of a kind that Moorage cannot expand looks as if it makes pods."""

from moorage.api.documents import Body, maps_in

# Many operators take no pod template, only an image or a count.
_FIELDS_OF_POD_MAKERS = frozenset(
    {"containers", "container", "podTemplate", "jobTemplate", "image", "imageName", "runtimeRef", "predictor"}
    | {"replicas", "instances", "parallelism", "numNodes", "numberOfInstances", "nodeSets", "members", "runStrategy"}
    | {"storage", "persistence", "volumeClaimTemplate", "volumeClaimTemplates", "dataVolumeTemplates"}
)
_KINDS_OF_POD_MAKERS = ("Job", "Workflow", "Run", "Cluster", "Deployment", "HelmRelease")
# These describe, constrain or only resemble other objects' pods.
_KINDS_OF_RULES = (
    "Policy",
    "Template",
    "Runtime",
    "Definition",
    "Constraint",
    "Autoscaler",
    "Topic",
    "Repository",
    "Catalog",
)
_GROUPS_OF_RULES = frozenset(
    {"authorization.k8s.io", "rbac.authorization.k8s.io", "scheduling.k8s.io", "kueue.x-k8s.io"}
    | {"constraints.gatekeeper.sh", "moorage.dev", "cluster.karmada.io", "core.kubefed.io", "clusters.clusternet.io"}
)


def looks_like_pod_maker(group: str, kind: str, spec: object) -> bool:
    if group in _GROUPS_OF_RULES or kind.endswith(_KINDS_OF_RULES):
        return False
    if "." not in group:  # Kubernetes' own, where a field's name alone proves nothing.
        return any(isinstance(each.get("containers"), list) for each in maps_in(spec))
    return kind.endswith(_KINDS_OF_POD_MAKERS) or any(map(_describes_pods, maps_in(spec)))


def _describes_pods(fields: Body) -> bool:
    sizes = (value for name, value in fields.items() if "resources" in name.lower() and isinstance(value, dict))
    return not _FIELDS_OF_POD_MAKERS.isdisjoint(fields) or any("requests" in each or "limits" in each for each in sizes)
