"""The objects that run a shadow in a cluster. Its rights let it change nothing."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage.api.config.writing import to_v1
from moorage.api.documents import Body
from moorage.api.names import DNS_LABEL
from moorage.config.settings import load_settings
from moorage.install.configuration import mount
from moorage.install.parts import (
    DEFAULT_IMAGE,
    check_name,
    deployment,
    grant,
    labelled,
    subject,
)
from moorage.install.scheduler import watching_rules

_NAME = "shadow-moorage"
"""No scheduler's objects can be called this."""


def shadow_configuration(config: str | None, preset: str | None) -> tuple[Body, list[str]]:
    """What is in effect, and its warnings. A shadow calls no extender, so their keys stay out of the cluster."""
    settings, warnings = load_settings(config, preset, (), unnamed="moorage")
    given = settings.configuration
    if given.extenders:
        warnings.append(f"{config}: extenders are left out: a shadow decides without them")
    kept = replace(given, extenders=(), client_connection=replace(given.client_connection, kubeconfig=""))
    return to_v1(kept, settings.enabled_everywhere), warnings


def shadow_objects(
    schedulers: Sequence[str],
    *,
    namespace: str = "kube-system",
    image: str = DEFAULT_IMAGE,
    configuration: Body | None = None,
) -> list[Body]:
    """The ServiceAccount first and the Deployment last."""
    check_name("--namespace", namespace, DNS_LABEL, 63)
    copy = deployment(_NAME, namespace, image, ["run"], ["--shadow", ",".join(schedulers)])
    # A second copy would only count everything twice, and nothing should be evicted to make room for a trial.
    copy["spec"]["replicas"] = 1
    copy["spec"]["template"]["spec"].pop("priorityClassName", None)
    rules = watching_rules()
    account = labelled("v1", "ServiceAccount", _NAME, namespace, _NAME)
    mounted = [mount(configuration, copy)] if configuration else []
    return [account, *grant(subject(_NAME, namespace), _NAME, None, rules), *mounted, copy]
