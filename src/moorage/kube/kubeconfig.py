"""Finds the cluster and the user to connect with, by kubectl's rules."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from yarl import URL

from moorage.api.decoding import convert
from moorage.api.errors import InputError, NoCluster
from moorage.manifests.yaml_stream import parse_yaml

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_BASE64_FIELDS = ("certificate-authority-data", "client-certificate-data", "client-key-data")


class _Section(msgspec.Struct, rename="kebab", omit_defaults=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # The fields hold secrets.


class ClusterSettings(_Section):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class AuthProvider(_Section):
    name: str = ""
    config: dict[str, Any] = {}


class _Variable(_Section):
    name: str = ""
    value: str = ""


class Exec(_Section, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False


class User(_Section):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section):
    name: str = ""
    cluster: ClusterSettings = msgspec.field(default_factory=ClusterSettings)
    user: User = msgspec.field(default_factory=User)
    context: _Context = msgspec.field(default_factory=_Context)


class _File(_Section):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


class ChosenContext(NamedTuple):
    source: str
    """Where it came from, for errors."""
    context: str
    namespace: str
    cluster: ClusterSettings
    user: User


def select(kubeconfig: str | None, context: str | None) -> ChosenContext:
    if kubeconfig:
        paths = [Path(kubeconfig).expanduser()]
    else:
        listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
        candidates = [Path(each).expanduser() for each in listed.split(os.pathsep) if each]
        paths = [path for path in candidates if os.access(path, os.F_OK)]
        if not paths:
            if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise NoCluster(f"no cluster to connect to: found no kubeconfig at {listed}; see --kubeconfig")
            return _in_cluster()
    return _choose([_read(path) for path in paths], ", ".join(map(str, paths)), context)


def select_from_secret(data: bytes, source: str) -> ChosenContext:
    """Whoever can write a Secret must not thereby run commands here, or have this machine's files sent to a server."""
    file = _parse(data, source, allow_aliases=False)
    for field, deed in _local_fields(file):
        raise InputError(f"{source}: {field}: a kubeconfig from a Secret may not {deed}")
    return _choose([file], source, None)


def _local_fields(file: _File) -> Iterator[tuple[str, str]]:
    """Each field that reaches into this machine, whichever context it belongs to, and what it does."""
    runs, reads = "run a command; give a token or a client certificate", "name a local file; give the content itself"
    for number, entry in enumerate(file.clusters):
        if entry.cluster.certificate_authority:
            yield f"clusters[{number}].cluster.certificate-authority", reads
    for number, user in enumerate(entry.user for entry in file.users):
        provided = user.auth_provider.config if user.auth_provider else {}
        fields = (
            ("exec", user.exec, runs),
            ("auth-provider.config.cmd-path", provided.get("cmd-path"), runs),
            ("auth-provider.config.idp-certificate-authority", provided.get("idp-certificate-authority"), reads),
            ("client-certificate", user.client_certificate, reads),
            ("client-key", user.client_key, reads),
            ("tokenFile", user.token_file, reads),
        )
        yield from ((f"users[{number}].user.{field}", deed) for field, value, deed in fields if value)


def _choose(files: list[_File], source: str, context: str | None) -> ChosenContext:
    def find(what: str, name: str, entries: Iterable[_Entry]) -> _Entry:
        by_name = {entry.name: entry for entry in reversed(list(entries))}  # The first of a name counts.
        if name not in by_name:
            raise InputError(
                f'{source}: there is no {what} "{name}" (there are: {", ".join(sorted(by_name)) or "none"})'
            )
        return by_name[name]

    context = context or next((file.current_context for file in files if file.current_context), "")
    if not context:
        raise InputError(f"{source}: current-context is not set; choose one with `kubectl config use-context`")
    chosen = find("context", context, (entry for file in files for entry in file.contexts)).context
    cluster = find("cluster", chosen.cluster, (entry for file in files for entry in file.clusters)).cluster
    user = find("user", chosen.user, (entry for file in files for entry in file.users)).user if chosen.user else User()
    return ChosenContext(f'{source}: context "{context}"', context, chosen.namespace or "default", cluster, user)


def read_file(path: str | Path, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{what}: cannot read {path}: {error.strerror}") from None


def _parse(data: bytes, source: str, *, allow_aliases: bool = True) -> _File:
    """As in kubectl, only the first document counts."""
    document: object = next((each.value for each in parse_yaml(data, source)), {})
    if not allow_aliases and _has_aliases(data):
        raise InputError(f"{source}: a kubeconfig from a Secret may not use YAML aliases")
    try:
        return convert(_unwrapped(document), _File)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: not a kubeconfig: {error}") from None


def _has_aliases(data: bytes) -> bool:
    try:
        return any(isinstance(each, yaml.AliasToken) for each in yaml.scan(data, yaml.CSafeLoader))
    except yaml.YAMLError:
        return False  # The first document was read, so this is past it.


def _unwrapped(value: object, key: str = "") -> object:
    """Go reads base64 that is broken into lines, as the `base64` command prints it."""
    if isinstance(value, dict):
        return {name: _unwrapped(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_unwrapped(each) for each in value]
    return value.replace("\r", "").replace("\n", "") if isinstance(value, str) and key in _BASE64_FIELDS else value


def _read(path: Path) -> _File:
    file = _parse(read_file(path, "kubeconfig"), str(path))

    def beside(name: str) -> str:
        return name and str(path.absolute().parent / name)

    for cluster in (entry.cluster for entry in file.clusters):
        cluster.certificate_authority = beside(cluster.certificate_authority)
    for user in (entry.user for entry in file.users):
        user.token_file, user.client_key = beside(user.token_file), beside(user.client_key)
        user.client_certificate = beside(user.client_certificate)
        if user.exec and os.sep in user.exec.command:
            user.exec.command = beside(user.exec.command)
    return file


def _in_cluster() -> ChosenContext:
    source = "the pod's service account"
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://{URL.build(host=host).host_subcomponent}:{port}"
    namespace = read_file(SERVICE_ACCOUNT / "namespace", source).decode().strip()
    cluster = ClusterSettings(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    return ChosenContext(source, "", namespace or "default", cluster, User(token_file=str(SERVICE_ACCOUNT / "token")))
