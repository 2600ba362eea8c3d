"""What the manifests of the scheduler and of the fleet's controller are made from."""

import re
from collections.abc import Iterable

from moorage.api.documents import RBAC, Body
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.node import HOSTNAME

DEFAULT_IMAGE = "localhost/moorage:dev"
FLEET = "moorage-fleet"
"""The name of the fleet controller's ServiceAccount, Deployment and Lease."""
_PORT = 10251
_USER = 65532


def check_name(flag: str, name: str, pattern: str, limit: int) -> None:
    if len(name) > limit or not re.fullmatch(pattern, name):
        raise InputError(f"{flag}: {name!r} is not a valid name: use up to {limit} lower-case letters, digits and '-'")


def lease_rules(lease: str) -> list[Body]:
    return [
        # RBAC cannot limit `create` to a name.
        rule("coordination.k8s.io", ["leases"], ["create"]),
        rule("coordination.k8s.io", ["leases"], ["get", "update"], only=lease),
    ]


def subject(account: str, namespace: str) -> dict[str, str]:
    return {"kind": "ServiceAccount", "name": account, "namespace": namespace}


def resources_of(kinds: Iterable[type[Object]]) -> set[str]:
    return {f"{kind.plural}.{group_of(kind.api_version)}".removesuffix(".") for kind in kinds}


def rules_for(resources: Iterable[str], *verbs: str) -> list[Body]:
    """`resources` are named as kubectl names them: the plural, then any group."""
    by_group: dict[str, list[str]] = {}
    for each in sorted(resources):
        plural, _, group = each.partition(".")
        by_group.setdefault(group, []).append(plural)
    return [rule(group, plurals, list(verbs)) for group, plurals in sorted(by_group.items())]


def rule(group: str, resources: list[str], verbs: list[str], only: str | None = None) -> Body:
    return {"apiGroups": [group], "resources": resources, **({"resourceNames": [only]} if only else {}), "verbs": verbs}


def grant(account: dict[str, str], name: str, namespace: str | None, rules: list[Body]) -> list[Body]:
    """A role and its binding, in the whole cluster for no `namespace`."""
    kind, version, instance = "Role" if namespace else "ClusterRole", f"{RBAC}/v1", account["name"]
    reference = {"apiGroup": RBAC, "kind": kind, "name": name}
    return [
        labelled(version, kind, name, namespace, instance, rules=rules),
        labelled(version, f"{kind}Binding", name, namespace, instance, roleRef=reference, subjects=[account]),
    ]


def labelled(api_version: str, kind: str, name: str, namespace: str | None, instance: str, **body: object) -> Body:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": _labels(instance)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def _labels(instance: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "moorage", "app.kubernetes.io/instance": instance}


def deployment(name: str, namespace: str, image: str, command: list[str], flags: list[str]) -> Body:
    """Two replicas of a `moorage` command, one of which leads."""
    if not re.fullmatch(r"\S+", image):
        raise InputError(f"--image: {image!r} is not the name of an image")
    container = {
        "name": "moorage",
        "image": image,
        "command": ["moorage", *command],
        # With no host it listens on IPv4 and IPv6, so the probes arrive whichever the pod has.
        "args": [*flags, "--leader-elect-resource-namespace", namespace, "--listen", f":{_PORT}"],
        "ports": [{"name": "http", "containerPort": _PORT}],
        # No limits: memory grows with the cluster, and a throttled leader could miss renewing its Lease.
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "livenessProbe": _probe("/livez") | {"failureThreshold": 8},
        "readinessProbe": _probe("/readyz"),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spread = {
        "maxSkew": 1,
        "topologyKey": HOSTNAME,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": _labels(name)},
    }
    pod = {
        "serviceAccountName": name,
        # Some managed clusters refuse this class in any other namespace.
        **({"priorityClassName": "system-cluster-critical"} if namespace == "kube-system" else {}),
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "topologySpreadConstraints": [spread],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    template = {"metadata": {"labels": _labels(name)}, "spec": pod}
    spec = {"replicas": 2, "selector": {"matchLabels": _labels(name)}, "template": template}
    return labelled("apps/v1", "Deployment", name, namespace, name, spec=spec)


def _probe(path: str) -> Body:
    return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5}
