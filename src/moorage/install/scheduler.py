"""The objects that put Moorage in a cluster, and the least rights that it works with."""

from moorage.api.documents import RBAC, Body
from moorage.api.errors import InputError
from moorage.api.kinds import SCHEDULING_KINDS
from moorage.api.names import DNS_LABEL, DNS_SUBDOMAIN
from moorage.api.queues import CONFIG_MAPS
from moorage.install.configuration import mount
from moorage.install.lws_field import annotation_policy, tier_zero_policy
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
from moorage.live.move_journal import journal_name
from moorage.manifests.config_maps import HOMES
from moorage.workloads.kinds import KINDS, known_types

_ADMISSION = "admissionregistration.k8s.io/v1"
_CONTROL_PLANE_LEASES = ("kube-scheduler", "kube-controller-manager", "cloud-controller-manager")


def install_objects(
    *,
    scheduler_name: str = "moorage",
    namespace: str = "kube-system",
    image: str = DEFAULT_IMAGE,
    policy_config_map: str | None = None,
    configuration: Body | None = None,
) -> list[Body]:
    """The ServiceAccount first and the Deployment last. `policy_config_map` is `NAME` or `NAMESPACE/NAME`."""
    # With the prefix below, the name has to fit in a label's value.
    check_name("--scheduler-name", scheduler_name, DNS_SUBDOMAIN, 55)
    check_name("--namespace", namespace, DNS_LABEL, 63)
    if namespace == "kube-system" and scheduler_name in _CONTROL_PLANE_LEASES:
        raise InputError(f"--scheduler-name: the Lease kube-system/{scheduler_name} is Kubernetes' own")
    if FLEET in (scheduler_name, _instance(scheduler_name)):
        raise InputError(f"--scheduler-name: {scheduler_name!r} would take the name of the fleet's controller, {FLEET}")

    name = _instance(scheduler_name)
    account = subject(name, namespace)
    journal = rule("", ["configmaps"], ["get", "create", "patch"], only=journal_name(scheduler_name))
    objects = [
        labelled("v1", "ServiceAccount", name, namespace, name),
        *grant(account, name, None, _scheduling_rules()),
        *grant(account, name, namespace, [*lease_rules(scheduler_name), journal]),
    ]
    if policy_config_map is not None:
        home, config_map = (
            policy_config_map.split("/", 1) if "/" in policy_config_map else (namespace, policy_config_map)
        )
        check_name("--policy-config-map", home, DNS_LABEL, 63)
        check_name("--policy-config-map", config_map, DNS_SUBDOMAIN, 253)
        objects += grant(account, f"{name}:policy", home, [rule("", ["configmaps"], ["get"], only=config_map)])
    replicas = deployment(name, namespace, image, ["run"], ["--scheduler-name", scheduler_name])
    return [*objects, *([mount(configuration, replicas)] if configuration else []), replicas]


def admission_policies(scheduler_name: str = "moorage") -> list[Body]:
    """What gives kubectl the refusals and the warning for a LeaderWorkerSet. Without that CRD they match nothing."""
    instance, objects = _instance(scheduler_name), []
    for purpose, spec, action in (("annotations", annotation_policy(), "Deny"), ("tier", tier_zero_policy(), "Warn")):
        name = f"{instance}-lws-{purpose}"
        binding = {"policyName": name, "validationActions": [action]}
        objects += [
            labelled(_ADMISSION, "ValidatingAdmissionPolicy", name, None, instance, spec=spec),
            labelled(_ADMISSION, "ValidatingAdmissionPolicyBinding", name, None, instance, spec=binding),
        ]
    return objects


def reader_role() -> Body:
    """What `plan`, `explain` and `snapshot` need, and `fleet plan` in a member."""
    rules = list(rules_for(resources_of(known_types()), "list"))
    rules += (rule("", ["configmaps"], ["get"], only=home.name) for home in HOMES.values())
    return labelled(f"{RBAC}/v1", "ClusterRole", "moorage:reader", None, "reader", rules=rules)


def watching_rules() -> list[Body]:
    configurations = (rule("", ["configmaps"], ["list", "watch"], only=name) for _, name in CONFIG_MAPS.values())
    return [*rules_for(resources_of(SCHEDULING_KINDS), "list", "watch"), *configurations]


def _instance(scheduler_name: str) -> str:
    # The prefix keeps a scheduler named `volcano` or `admin` from replacing someone else's objects.
    return scheduler_name if scheduler_name == "moorage" else f"moorage-{scheduler_name}"


def _scheduling_rules() -> list[Body]:
    return [
        *watching_rules(),
        # `get` settles a bind whose reply was lost, and `delete` preempts.
        rule("", ["pods"], ["get", "delete"]),
        rule("", ["pods/binding"], ["create"]),
        # Used only where the configuration allows moves.
        rule("", ["pods/eviction"], ["create"]),
        rule("", ["limitranges", "resourcequotas"], ["list"]),
        rule("", ["pods/status"], ["patch"]),
        rule("", ["persistentvolumeclaims", "persistentvolumes"], ["patch"]),
        # Only markers and those for extended resources are created and deleted. From 1.36 the server also asks for
        # the right to `binding` before it lets a status allocate or reserve.
        rule("resource.k8s.io", ["resourceclaims"], ["get", "create", "update", "patch", "delete"]),
        rule("resource.k8s.io", ["resourceclaims/binding", "resourceclaims/status"], ["update", "patch"]),
        rule("events.k8s.io", ["events"], ["create", "patch"]),
        # Volcano's PodGroup has no status subresource. Only those made for a LeaderWorkerSet are created and deleted.
        rule("scheduling.volcano.sh", ["podgroups"], ["create", "patch", "delete"]),
        rule("scheduling.x-k8s.io", ["podgroups/status"], ["patch"]),
        # Used only where a queue's own controller is absent.
        rule("kueue.x-k8s.io", ["clusterqueues/status", "localqueues/status"], ["patch"]),
        rule("scheduling.volcano.sh", ["queues/status"], ["patch"]),
        rule("scheduling.run.ai", ["queues/status"], ["patch"]),
        # Used only where the configuration names a provisioning class.
        rule("autoscaling.x-k8s.io", ["provisioningrequests"], ["list", "watch", "create", "delete"]),
        rule("", ["podtemplates"], ["create", "delete"]),
        # Until a PodGroup has pods, only its owner says which scheduler it is for.
        *rules_for(resources_of(kind.model for kind in KINDS.values() if kind.may_have_gangs), "get"),
    ]
