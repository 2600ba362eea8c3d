"""The configuration of an installed scheduler: checked here, stored in the cluster, and mounted in its pods."""

import json
from base64 import b64encode
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.config.redaction import placeholders, redacted
from moorage.api.config.writing import to_v1
from moorage.api.documents import Body
from moorage.api.errors import InputError
from moorage.api.pod import DEFAULT_SCHEDULER
from moorage.config.settings import load_settings, named
from moorage.install.parts import labelled

_FOLDER, _FILE = "/etc/moorage", "config.json"


class Configured(NamedTuple):
    scheduler_name: str
    document: Body
    """What is in effect, so it needs neither the preset nor a Policy beside it."""
    warnings: list[str]


def configured(config: str | None, preset: str | None, scheduler_name: str | None) -> Configured:
    """Raises InputError for what `moorage run` would refuse, and for what two replicas cannot run."""
    settings, warnings = load_settings(config, preset, (), unnamed=scheduler_name or "moorage")
    configuration = named(settings.configuration, scheduler_name)
    names, election = [each.scheduler_name for each in configuration.profiles], configuration.leader_election
    if not election.leader_elect:
        raise InputError(f"{config}: leaderElection.leaderElect: two replicas are installed, so it must be true")
    if DEFAULT_SCHEDULER in names and scheduler_name != DEFAULT_SCHEDULER:
        raise InputError(
            f"{config}: the profile {DEFAULT_SCHEDULER} would compete with kube-scheduler for every pod; "
            f"rename it, or give --scheduler-name, which may be {DEFAULT_SCHEDULER} where kube-scheduler is off"
        )
    for field, value in (
        ("clientConnection.kubeconfig", configuration.client_connection.kubeconfig),
        ("leaderElection.resourceName", election.resource_name),
        ("leaderElection.resourceNamespace", election.resource_namespace),
    ):
        if value:
            warnings.append(f"{config}: {field} is left out: the scheduler gets an account and a Lease of its own")
    for tls in filter(None, (extender.tls_config for extender in configuration.extenders)):
        warnings += (
            f"{config}: mount {path} in the pods" for path in (tls.cert_file, tls.key_file, tls.ca_file) if path
        )
    name = scheduler_name or names[0]
    configuration = replace(
        configuration,
        client_connection=replace(configuration.client_connection, kubeconfig=""),
        leader_election=replace(election, resource_name=name, resource_namespace=""),
    )
    document = to_v1(configuration, settings.enabled_everywhere)
    for field in placeholders(document):
        raise InputError(f"{config}: {field}: it is redacted; `moorage config --secrets` prints it whole")
    return Configured(name, document, warnings)


def mount(document: Body, deployment: Body) -> Body:
    """Changes the Deployment to use it, and returns what holds it: a Secret if it has any, else a ConfigMap."""
    name, namespace = deployment["metadata"]["name"], deployment["metadata"]["namespace"]
    text, holder = json.dumps(document, indent=1), f"{name}-config"
    if redacted(document) == document:
        kind, stored, volume = "ConfigMap", text, {"configMap": {"name": holder}}
    else:
        kind, stored, volume = "Secret", b64encode(text.encode()).decode(), {"secret": {"secretName": holder}}
    template = deployment["spec"]["template"]
    # The file is read once, so a change to it has to restart the pods.
    template["metadata"]["annotations"] = {"checksum/config": sha256(text.encode()).hexdigest()[:8]}
    template["spec"]["volumes"] = [{"name": "config", **volume}]
    [container] = template["spec"]["containers"]
    container["args"] += ["--config", f"{_FOLDER}/{_FILE}"]
    container["volumeMounts"] = [{"name": "config", "mountPath": _FOLDER, "readOnly": True}]
    return labelled("v1", kind, holder, namespace, name, data={_FILE: stored})
