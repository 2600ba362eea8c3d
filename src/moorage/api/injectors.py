"""The well-known webhooks that inject sidecars, and the labels and annotations that switch and size them."""

from typing import NamedTuple

from moorage.api.meta import ObjectMeta

_OFF = frozenset({"false", "disabled", "no", "n", "off"})


class Injector(NamedTuple):
    name: str
    containers: tuple[str, ...]
    """The sidecar first."""
    switches: tuple[str, ...]
    """Labels or annotations of a pod."""
    sizes: tuple[str, ...]
    """How the annotations begin that set its resources."""
    namespace_switches: tuple[str, ...] = ()
    spares_host_network: bool = False

    def switch(self, meta: ObjectMeta, *, of_namespace: bool = False) -> bool | None:
        """None if it does not say."""
        keys = self.namespace_switches if of_namespace else self.switches
        said = [value for key in keys if (value := meta.labels.get(key) or meta.annotations.get(key))]
        return _OFF.isdisjoint(map(str.lower, said)) if said else None

    def size(self, meta: ObjectMeta) -> dict[str, str]:
        return {key: value for key, value in meta.annotations.items() if key.startswith(self.sizes)}


INJECTORS = (
    Injector(
        "Istio",
        ("istio-proxy", "istio-init", "istio-validation"),
        ("sidecar.istio.io/inject", "istio.io/rev"),
        ("sidecar.istio.io/proxyCPU", "sidecar.istio.io/proxyMemory"),
        ("istio-injection", "istio.io/rev"),
        spares_host_network=True,
    ),
    Injector(
        "Linkerd",
        ("linkerd-proxy", "linkerd-init", "linkerd-network-validator"),
        ("linkerd.io/inject",),
        tuple(f"config.linkerd.io/proxy-{each}-" for each in ("cpu", "memory", "ephemeral-storage")),
        ("linkerd.io/inject",),
        spares_host_network=True,
    ),
    Injector(
        "Kuma",
        ("kuma-sidecar", "kuma-init", "kuma-validation"),
        ("kuma.io/sidecar-injection",),
        ("kuma.io/container-patches",),
        ("kuma.io/sidecar-injection",),
    ),
    Injector(
        "Consul",
        ("consul-dataplane", "consul-connect-inject-init"),
        ("consul.hashicorp.com/connect-inject",),
        ("consul.hashicorp.com/sidecar-proxy-cpu-", "consul.hashicorp.com/sidecar-proxy-memory-"),
    ),
    Injector(
        "Vault",
        ("vault-agent", "vault-agent-init"),
        ("vault.hashicorp.com/agent-inject",),
        tuple(f"vault.hashicorp.com/agent-{each}" for each in ("requests-", "limits-", "pre-populate")),
    ),
    Injector("Dapr", ("daprd",), ("dapr.io/enabled",), ("dapr.io/sidecar-cpu-", "dapr.io/sidecar-memory-")),
)
ANNOTATIONS = tuple(
    pattern for each in INJECTORS for pattern in (*each.switches, *(f"{start}*" for start in each.sizes))
)
"""As shell patterns."""
