"""Real etcd and a real kube-apiserver on loopback, with authentication and RBAC on."""

import http.client
import json
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from moorage.sandbox.binaries import kubernetes_binaries
from moorage.sandbox.certificates import Authority, write_key
from moorage.sandbox.errors import SandboxError

# The guardian leads the process group that every child joins, and waits on a pipe that only its parent holds open.
# The kernel closes that pipe however the parent ends, even by SIGKILL. `kill 0` means the guardian's own group.
_GUARDIAN = """trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; kill -KILL 0"""
HOST = "127.0.0.1"
# With no controllers, nothing would create a namespace's service account or lift a new node's not-ready taint.
NEEDS_CONTROLLERS = ("ServiceAccount", "TaintNodesByCondition")
# Unix sockets in the private folder, so that no other user reaches etcd. It wants them named like host:port.
_ETCD_CLIENTS, _ETCD_PEERS = "unix://etcd-clients:0", "unix://etcd-peers:0"
_ETCD_BYTES = 8 << 30
"""The most that etcd advises. Its default is too little for the largest cluster that Kubernetes supports."""
_UNLIMITED_QPS = 100_000
_START_SECONDS = 120


class ProcessGroup:
    """Child processes and a private folder, none of which outlives the process that made them."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="moorage-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", _GUARDIAN, "moorage-guardian", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def spawn(self, name: str, *argv: str | Path, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """Start a process in the private folder. Its output is appended to `log(name)`."""
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=env,
                process_group=self._guardian.pid,
            )
        self._children.append(child)
        return child

    def close(self) -> None:
        for child in reversed(self._children):
            child.kill()
            child.wait()
        self._guardian.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def is_answered(connection: http.client.HTTPConnection, path: str, headers: Mapping[str, str] = {}) -> bool:
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status == http.client.OK
    return False


class Access(NamedTuple):
    cluster: Mapping[str, Any]
    user: Mapping[str, Any]


def kubeconfig_of(contexts: Mapping[str, Access]) -> str:
    """The first context is the current one."""
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(contexts)),
        "clusters": [{"name": name, "cluster": each.cluster} for name, each in contexts.items()],
        "users": [{"name": name, "user": each.user} for name, each in contexts.items()],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
    }
    return json.dumps(config)


class ControlPlane:
    """A context manager. Its processes and its folder end with it, or with this process if that is killed.

    `token` and `kubeconfig` are the administrator's. Client certificates from `authority` are accepted too.
    A change to `disable_admission` takes effect when the API server is restarted.
    """

    def __init__(
        self,
        *,
        disable_admission: Sequence[str] = NEEDS_CONTROLLERS,
        features: Sequence[str] = (),
        progress: bool = False,
    ) -> None:
        """`features` are the feature gates to turn on in the API server."""
        self._feature_flags = [f"--feature-gates={each}=true" for each in features]
        self.binaries = kubernetes_binaries(progress)
        self.token = secrets.token_hex(16)
        self.disable_admission = disable_admission

    def __enter__(self) -> Self:
        self._processes = ProcessGroup()
        try:
            self.folder = self._processes.folder
            self.port = free_port()
            self.url = f"https://{HOST}:{self.port}"
            self.authority = Authority(self.folder)
            self.ca = self.authority.certificate
            self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
            self._serving = self.authority.issue("kube-apiserver")
            write_key(self.folder / "service-accounts.key")
            (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
            self._start_etcd()
            self._start_api_server()
        except BaseException:
            self._processes.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    def spawn(self, name: str, *argv: str | Path, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """Start a process in `folder` that ends with the control plane. Its output is appended to `log(name)`."""
        return self._processes.spawn(name, *argv, env=env)

    def log(self, name: str) -> Path:
        return self._processes.log(name)

    def write_kubeconfig(self, name: str, user: Mapping[str, Any], server: str | None = None) -> Path:
        """A kubeconfig with these credentials. `server` points it elsewhere, such as at a proxy."""
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(kubeconfig_of({"sandbox": self.access(user, server)}))
        return path

    def access(self, user: Mapping[str, Any], server: str | None = None) -> Access:
        return Access({"server": server or self.url, "certificate-authority": str(self.ca)}, user)

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca)

    def connect(self, timeout: float | None = 120) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(HOST, self.port, context=self.tls(), timeout=timeout)

    def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        """Run kubectl as the administrator, and return what it prints."""
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}"]
        done = subprocess.run([self.binaries / "kubectl", *flags, *args], input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(map(str, args))} failed: {done.stderr.strip()}")
        return done.stdout

    def start_controller_manager(self, controllers: Sequence[str] = ("*",), *flags: str) -> subprocess.Popen[bytes]:
        """`controllers` is as in `--controllers`: `*` is every default one, and `-name` leaves one out."""
        return self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--kube-api-qps={_UNLIMITED_QPS}",
            f"--kube-api-burst={_UNLIMITED_QPS}",
            f"--root-ca-file={self.ca}",
            "--service-account-private-key-file=service-accounts.key",
            # It creates this folder, which by default is under /usr.
            f"--flex-volume-plugin-dir={self.folder / 'flex-volumes'}",
            "--leader-elect=false",
            "--secure-port=0",
            *flags,
        )

    def start_scheduler(self, config: Mapping[str, Any] | None = None, *flags: str) -> subprocess.Popen[bytes]:
        """Start kube-scheduler with its client's rate limit lifted. `config` is a KubeSchedulerConfiguration."""
        complete = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            **(config or {}),
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": _UNLIMITED_QPS, "burst": _UNLIMITED_QPS},
        }
        path = self.folder / f"kube-scheduler-{secrets.token_hex(4)}.json"
        path.write_text(json.dumps(complete))
        return self._run("kube-scheduler", f"--config={path}", "--secure-port=0", *flags)

    def stop_api_server(self) -> None:
        """End it as a crash would: connections are cut, and etcd keeps the data."""
        self.api_server.kill()
        self.api_server.wait()

    def restart_api_server(self, seconds: float = _START_SECONDS, env: Mapping[str, str] | None = None) -> None:
        """Bring it back on the same port, stopping it first if it still runs."""
        self.stop_api_server()
        self._start_api_server(seconds, env)

    def _run(self, program: str, *flags: str, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        return self.spawn(program, self.binaries / program, *flags, env=env)

    def _start_etcd(self) -> None:
        self.etcd = self._run(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={_ETCD_BYTES}",
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
            f"--initial-advertise-peer-urls={_ETCD_PEERS}",
            f"--initial-cluster=default={_ETCD_PEERS}",
            # A lone member still waits out one election time-out before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        )

    def _start_api_server(self, seconds: float = _START_SECONDS, env: Mapping[str, str] | None = None) -> None:
        self.api_server = self._run(
            "kube-apiserver",
            f"--etcd-servers={_ETCD_CLIENTS}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self._serving.certificate}",
            f"--tls-private-key-file={self._serving.key}",
            f"--client-ca-file={self.ca}",
            "--token-auth-file=tokens.csv",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--allow-privileged=true",
            f"--disable-admission-plugins={','.join(self.disable_admission)}",
            *self._feature_flags,
            env=env,
        )
        deadline = time.monotonic() + seconds
        while not (self.answers("/readyz") and self.answers("/api/v1/namespaces/default")):
            if self.etcd.poll() is not None:
                raise self.failure("etcd")
            if self.api_server.poll() is not None or time.monotonic() > deadline:
                raise self.failure("kube-apiserver")
            time.sleep(0.1)

    def answers(self, path: str) -> bool:
        return is_answered(self.connect(timeout=5), path, {"Authorization": f"Bearer {self.token}"})

    def failure(self, name: str, what_happened: str = "did not start") -> SandboxError:
        last_lines = self.log(name).read_text(errors="replace").splitlines()[-10:]
        return SandboxError("\n".join([f"{name} {what_happened}. Its log ends:", *last_lines]))
