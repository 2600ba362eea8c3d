"""The objects that put the fleet's controller on a hub, and its least rights there and in the members."""

import re
from collections.abc import Iterable

from moorage.api.bundle import GROUP
from moorage.api.documents import Body
from moorage.api.errors import InputError
from moorage.api.names import DNS_LABEL, DNS_SUBDOMAIN
from moorage.fleet.control.foreign import FOREIGN_KINDS, WRAPPERS, resource_of
from moorage.install.crds import PLURALS
from moorage.install.parts import (
    DEFAULT_IMAGE,
    FLEET,
    check_name,
    deployment,
    grant,
    labelled,
    lease_rules,
    resources_of,
    rule,
    rules_for,
    subject,
)
from moorage.workloads.kinds import KINDS, room_types

HUB_ROLE = f"{FLEET}:hub"
_NEVER_DELETED = {
    "namespaces",
    "persistentvolumeclaims",
    "persistentvolumes",
    "customresourcedefinitions.apiextensions.k8s.io",
}
_PLACED = {
    "namespaces",
    "persistentvolumeclaims",
    "configmaps",
    "secrets",
    "serviceaccounts",
    "services",
    "horizontalpodautoscalers.autoscaling",
    "ingresses.networking.k8s.io",
    "networkpolicies.networking.k8s.io",
    "poddisruptionbudgets.policy",
    "resourceclaims.resource.k8s.io",
    "resourceclaimtemplates.resource.k8s.io",
    # Never with `bind` or `escalate`, so a member lets the controller grant only the rights that it holds there.
    # No server checks a Bundle's objects, and whoever may write one could otherwise grant themselves anything.
    "roles.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
    "podgroups.scheduling.volcano.sh",
    "podgroups.scheduling.x-k8s.io",
    "serviceexports.multicluster.x-k8s.io",
    "destinationrules.networking.istio.io",
    "virtualservices.networking.istio.io",
    "httproutes.gateway.networking.k8s.io",
    "grpcroutes.gateway.networking.k8s.io",
    "connectors.skupper.io",
    "listeners.skupper.io",
}
_INSTRUCTIONS = {
    *(resource_of(each.key) for each in FOREIGN_KINDS),
    *(f"{plural}.{GROUP}" for plural in PLURALS.values()),
    *(f"{scope}{kind}policies.policy.karmada.io" for scope in ("", "cluster") for kind in ("propagation", "override")),
}


def hub_objects(
    *, namespace: str = "kube-system", image: str = DEFAULT_IMAGE, resources: Iterable[str] = ()
) -> list[Body]:
    """The Deployment last. `resources` are further kinds to place, as `PLURAL.GROUP`.

    The CRDs are not among them: deleting one deletes all its objects.
    """
    rules = [
        *rules_for(_INSTRUCTIONS | _placed(resources), "list", "watch"),
        # Server-side apply needs `create` for a new object.
        rule(GROUP, ["placements"], ["create", "patch", "delete"]),
        rule(GROUP, ["clusters/status"], ["patch"]),
        rule("events.k8s.io", ["events"], ["create", "patch"]),
        # To tell a deleted Bundle from an uninstalled Moorage, and likewise for KubeFed.
        rule("apiextensions.k8s.io", ["customresourcedefinitions"], ["get"])
        | {"resourceNames": [f"bundles.{GROUP}", *sorted(resource_of(each.key) for each in WRAPPERS)]},
    ]
    return [
        *_account(namespace, "hub", rules),
        *grant(subject(FLEET, namespace), HUB_ROLE, namespace, lease_rules(FLEET)),
        deployment(FLEET, namespace, image, ["fleet", "run"], []),
    ]


def member_objects(*, namespace: str = "kube-system", resources: Iterable[str] = ()) -> list[Body]:
    """The ServiceAccount first. `resources` are as in `hub_objects`."""
    placed = _placed(resources)
    # `get` is for `fleet apply`, which watches nothing.
    writing = ("get", "list", "watch", "create", "patch")
    rules = [
        *rules_for(resources_of(room_types()) - placed, "list", "watch"),
        *rules_for(placed & _NEVER_DELETED, *writing),
        *rules_for(placed - _NEVER_DELETED, *writing, "delete"),
    ]
    renewal = [rule("", ["serviceaccounts/token"], ["create"], only=FLEET)]
    return [
        *_account(namespace, "member", rules),
        *grant(subject(FLEET, namespace), f"{FLEET}:member", namespace, renewal),
    ]


def token_objects(member: str, namespace: str, controllers_namespace: str) -> list[Body]:
    """For the hub: first the member's Secret, still empty, and then the right to change that one alone."""
    name, account = f"{FLEET}-{member}", subject(FLEET, controllers_namespace)
    return [
        labelled("v1", "Secret", name, namespace, FLEET),
        *grant(account, f"{FLEET}:token:{member}", namespace, [rule("", ["secrets"], ["patch"], only=name)]),
    ]


def _placed(resources: Iterable[str]) -> set[str]:
    placed = _PLACED | resources_of(kind.model for kind in KINDS.values() if kind.is_known_to_fleet)
    for each in resources:
        if not re.fullmatch(DNS_SUBDOMAIN, each):
            raise InputError(
                f"--resource: {each!r} is not a lower-case plural and its group, like rollouts.argoproj.io"
            )
        if each in _INSTRUCTIONS:
            raise InputError(f"--resource: {each} belong to the hub, and are never placed")
        placed.add(each)
    return placed


def _account(namespace: str, role: str, rules: list[Body]) -> list[Body]:
    """The roles have names of their own, because one cluster may be both the hub and a member."""
    check_name("--namespace", namespace, DNS_LABEL, 63)
    account = labelled("v1", "ServiceAccount", FLEET, namespace, FLEET)
    return [account, *grant(subject(FLEET, namespace), f"{FLEET}:{role}", None, rules)]
