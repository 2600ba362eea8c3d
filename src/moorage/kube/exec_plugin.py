"""Runs a kubeconfig's credential plugin, as kubectl does."""

import os
import subprocess
from typing import Any

import msgspec

from moorage.api.decoding import decode
from moorage.api.errors import InputError
from moorage.api.meta import Model, Timestamp
from moorage.kube import terminal
from moorage.kube.kubeconfig import ClusterSettings, Exec

_GROUP = "client.authentication.k8s.io"
_API_VERSIONS = (f"{_GROUP}/v1", f"{_GROUP}/v1beta1")
_KIND = "ExecCredential"
_STDIN = 0


class Issued(Model, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Timestamp | None = None


class _Reply(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    status: Issued = Issued()


def run_plugin(plugin: Exec, cluster: ClusterSettings, authority: bytes | None, source: str) -> Issued:
    """Blocks until the plugin ends. What it says goes straight to stderr; what it issues is never quoted."""
    if not plugin.command:
        raise InputError(f"{source}: exec.command: required")
    what = f"{source}: exec plugin {plugin.command}"
    if plugin.api_version not in _API_VERSIONS:
        raise InputError(f"{what}: apiVersion: expected {' or '.join(_API_VERSIONS)}")
    is_interactive = _is_interactive(plugin, what)
    spec = {"cluster": _describe(cluster, authority)} if plugin.provide_cluster_info else {}
    request = {"kind": _KIND, "apiVersion": plugin.api_version, "spec": spec | {"interactive": is_interactive}}
    try:
        environment = os.environ | {each.name: each.value for each in plugin.env}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        with terminal.cleared():
            done = subprocess.run(
                [plugin.command, *plugin.args],
                env=environment,
                # Input that is not typed is ours: it may be the manifests.
                stdin=None if is_interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )
    except OSError as error:
        raise InputError(f"{what}: {error.strerror}. {plugin.install_hint}".rstrip()) from None
    except (TypeError, ValueError):
        raise InputError(f"{what}: its args, its env or the cluster's extension is malformed") from None
    if done.returncode:
        ending = f"failed with exit code {done.returncode}" if done.returncode > 0 else "was ended by a signal"
        raise InputError(f"{what}: it {ending}")
    return _read(done.stdout, plugin.api_version, what)


def _is_interactive(plugin: Exec, what: str) -> bool:
    if plugin.interactive_mode not in ("", "Never", "IfAvailable", "Always"):
        raise InputError(f"{what}: interactiveMode: expected Never, IfAvailable or Always")
    if plugin.interactive_mode == "Always" and not os.isatty(_STDIN):
        raise InputError(f"{what}: interactiveMode is Always, but standard input is not a terminal")
    return plugin.interactive_mode != "Never" and os.isatty(_STDIN)


def _describe(cluster: ClusterSettings, authority: bytes | None) -> dict[str, Any]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {str(each.get("name")): each.get("extension") for each in cluster.extensions}
    return {name: value for name, value in fields.items() if value} | {"config": extensions.get(f"{_GROUP}/exec")}


def _read(output: bytes, api_version: str, what: str) -> Issued:
    try:
        reply = decode(output, _Reply)
    except msgspec.ValidationError as error:
        raise InputError(f"{what}: its output is not an {_KIND}: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise InputError(f"{what}: its output is not JSON") from None
    if reply.kind not in (_KIND, "") or reply.api_version != api_version:
        raise InputError(f"{what}: its output is not an {_KIND} of {api_version}, which the kubeconfig asks for")
    issued = reply.status
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise InputError(f"{what}: it gave only one of a certificate and its key")
    if not (issued.token or issued.client_certificate_data):
        raise InputError(f"{what}: it gave neither a token nor a certificate")
    return issued
