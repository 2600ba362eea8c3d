"""Runs `moorage fleet plan --out`, and reads back what it wrote."""

import yaml

from tests.cli.command import listed, moorage
from tests.support.builders import document, node

RBAC = "rbac.authorization.k8s.io"
REGIONS = {"eu": "eu-west", "us": "us-east", "ap": "ap-south"}


def placement(*workloads, name="policy", **spec):
    """A policy for these objects. It divides two to one between eu and us, unless it is given a strategy."""
    targets = [
        {key: each[key] for key in ("apiVersion", "kind")} | {"name": each["metadata"]["name"]} for each in workloads
    ]
    default = {} if "strategy" in spec else {"weights": {"eu": 2, "us": 1}}
    namespace = workloads[0]["metadata"].get("namespace")
    return document(
        "moorage.dev/v1alpha1", "PlacementPolicy", name, namespace, spec={"workloads": targets} | default | spec
    )


def override(cluster, kind, *patches, api_version="apps/v1"):
    """Each patch is an operator, a path and a value."""
    plaintext = [dict(zip(("operator", "path", "value"), each, strict=True)) for each in patches]
    rule = {"targetCluster": {"clusterNames": [cluster]}, "overriders": {"plaintext": plaintext}}
    spec = {"resourceSelectors": [{"apiVersion": api_version, "kind": kind}], "overrideRules": [rule]}
    return document("policy.karmada.io/v1alpha1", "OverridePolicy", f"{cluster}-{kind.lower()}", "default", spec=spec)


def secret(name, **fields):
    return document("v1", "Secret", name, "default", data={"token": "aHVudGVyMg=="}, **fields)


def autoscaler(least, most):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most, "behavior": {"scaleDown": {}}}
    return document("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=spec)


def network_policy(name, selector, namespace="default"):
    return document("networking.k8s.io/v1", "NetworkPolicy", name, namespace, spec={"podSelector": selector})


def disruption_budget(app="web", **spec):
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": app.split()}]}
    return document("policy/v1", "PodDisruptionBudget", "budget", "default", spec={"selector": selector, **spec})


def role(name, resource="configmaps"):
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]
    return document(f"{RBAC}/v1", "Role", name, "default", rules=rules)


def binding(name, account="robot", role_kind="Role", role_name=None, namespace="default", subject=()):
    """Without a namespace, a ClusterRoleBinding."""
    fields = {
        "subjects": [{"kind": "ServiceAccount", "name": account} | dict(subject)],
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role_name or name},
    }
    return document(f"{RBAC}/v1", "RoleBinding" if namespace else "ClusterRoleBinding", name, namespace, **fields)


def files_under(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def plan_into(folder, objects, *flags, regions=REGIONS):
    """Plans for members of one large node each, into `folder / "out"`, and returns the finished process."""
    members = []
    for name, region in regions.items():
        dump = folder / f"{name}.json"
        dump.write_text(listed(node(f"{name}-0", "64", labels={"topology.kubernetes.io/region": region})))
        members += ["--cluster", f"{name}={dump}"]
    return moorage("fleet", "plan", "-f", "-", *members, "--out", folder / "out", *flags, stdin=listed(*objects))


def written(folder, objects, *flags, **options):
    """By member, then by `Kind/name`."""
    done = plan_into(folder, objects, *flags, **options)
    assert done.returncode == 0, done.stderr
    return {member.name: objects_in(member) for member in (folder / "out").iterdir()}


def objects_in(member):
    objects = [yaml.safe_load(path.read_text()) for path in sorted(member.glob("*.yaml"))]
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}
