"""KubeSchedulerConfiguration v1, with its defaults applied, and how one profile is laid over another."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.structs import force_setattr, replace

from moorage.api.config.arguments import Percentage, PluginArgs, require_distinct, require_qualified_names
from moorage.api.config.redaction import without_secrets
from moorage.api.decoding import convert_strictly
from moorage.api.durations import duration_seconds
from moorage.api.meta import Count, Model
from moorage.api.names import is_extended
from moorage.api.pod import Positive

Args = TypeVar("Args", bound=PluginArgs)
Name = Annotated[str, msgspec.Meta(min_length=1)]


class PluginRef(Model, frozen=True):
    name: Name
    weight: Count = 0


class PluginSet(Model, frozen=True):
    enabled: tuple[PluginRef, ...] = ()
    disabled: tuple[PluginRef, ...] = ()


class PluginConfig(Model, frozen=True):
    name: Name
    args: dict[str, Any] = {}


class Plugins(Model, frozen=True):
    """Changes to the default plugins, as written. `resolve_plugins` gives the outcome."""

    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()

    def by_point(self) -> dict[str, PluginSet]:
        """Every set under its name in the file, `multiPoint` included."""
        return dict(zip(self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True))


class ProfileConfig(Model, frozen=True):
    scheduler_name: Name = "default-scheduler"
    plugins: Plugins = Plugins()
    plugin_config: tuple[PluginConfig, ...] = ()
    percentage_of_nodes_to_score: Percentage | None = None

    def __post_init__(self) -> None:
        require_distinct("pluginConfig", (entry.name for entry in self.plugin_config))

    def raw_args(self, name: str) -> Mapping[str, Any]:
        """A plugin's arguments as written; empty when it has none."""
        return next((entry.args for entry in self.plugin_config if entry.name == name), {})

    def args(self, type_: type[Args]) -> Args:
        """A default plugin's arguments, checked and with defaults filled in."""
        given = {key: value for key, value in self.raw_args(type_.plugin).items() if key not in ("apiVersion", "kind")}
        if not given:
            return type_()
        return convert_strictly(given, type_, f"pluginConfig[{type_.plugin}].args")


class ExtenderTls(Model, frozen=True):
    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: bytes = b""
    key_data: bytes = b""
    ca_data: bytes = b""


class ManagedResource(Model, frozen=True):
    name: str
    ignored_by_scheduler: bool = False

    def __post_init__(self) -> None:
        require_qualified_names("name", [self.name])
        if not is_extended(self.name) or self.name.startswith("requests."):
            raise ValueError(f"name: {self.name} is not an extended resource")


class ExtenderConfig(Model, frozen=True):
    url_prefix: str = ""
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    weight: int = 0
    bind_verb: str = ""
    enable_https: bool = msgspec.field(default=False, name="enableHTTPS")
    tls_config: ExtenderTls | None = None
    http_timeout: str = "5s"
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False

    def __post_init__(self) -> None:
        _settle_duration(self, "http_timeout")
        if self.prioritize_verb and self.weight <= 0:
            raise ValueError("prioritizeVerb needs a positive weight")

    @property
    def name(self) -> str:
        """For messages: `url_prefix` may hold a password."""
        return without_secrets(self.url_prefix)


class LeaderElection(Model, frozen=True):
    """The Lease's name and namespace have no default: upstream's would be kube-scheduler's own Lease."""

    leader_elect: bool = True
    lease_duration: str = "15s"
    renew_deadline: str = "10s"
    retry_period: str = "2s"
    resource_lock: str = "leases"
    resource_name: str = ""
    resource_namespace: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "resource_lock", self.resource_lock or "leases")
        lease, renew, retry = (_settle_duration(self, f) for f in ("lease_duration", "renew_deadline", "retry_period"))
        if not self.leader_elect:
            return
        if min(lease, renew, retry) < 0:
            raise ValueError("leaseDuration, renewDeadline and retryPeriod must be positive")
        if lease <= renew:
            raise ValueError("leaseDuration must be longer than renewDeadline")
        if self.resource_lock != "leases":
            raise ValueError("resourceLock must be leases")


def _settle_duration(struct: Model, attribute: str) -> float:
    """Check a duration and give its seconds. Zero stands for the field's default, as it does upstream."""
    index = struct.__struct_fields__.index(attribute)
    try:
        if not duration_seconds(getattr(struct, attribute)):
            force_setattr(struct, attribute, struct.__struct_defaults__[index])
    except ValueError as error:
        raise ValueError(f"{struct.__struct_encode_fields__[index]}: {error}") from None
    return duration_seconds(getattr(struct, attribute))


class ClientConnection(Model, frozen=True):
    """`qps` and `burst` are None unless the file sets them."""

    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    qps: float | None = None
    burst: Count | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "qps", self.qps or None)
        force_setattr(self, "burst", self.burst or None)


class Configuration(Model, frozen=True):
    profiles: tuple[ProfileConfig, ...] = ()
    extenders: tuple[ExtenderConfig, ...] = ()
    leader_election: LeaderElection = LeaderElection()
    client_connection: ClientConnection = ClientConnection()
    pod_initial_backoff_seconds: Positive = 1
    pod_max_backoff_seconds: Positive = 10
    percentage_of_nodes_to_score: Percentage | None = None
    parallelism: Positive | None = None
    enable_profiling: bool | None = None
    enable_contention_profiling: bool | None = None
    delay_cache_until_active: bool | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "profiles", self.profiles or (ProfileConfig(),))
        require_distinct("profiles", (f"schedulerName {profile.scheduler_name}" for profile in self.profiles))
        if len({profile.plugins.queue_sort.enabled for profile in self.profiles}) > 1:
            raise ValueError("profiles share one queue, so plugins.queueSort must be the same in all")
        if self.pod_max_backoff_seconds < self.pod_initial_backoff_seconds:
            raise ValueError("podMaxBackoffSeconds cannot be less than podInitialBackoffSeconds")
        if sum(bool(extender.bind_verb) for extender in self.extenders) > 1:
            raise ValueError("extenders: only one may have a bindVerb")
        managed = (resource.name for extender in self.extenders for resource in extender.managed_resources)
        require_distinct("extenders: managedResources", managed)


def overlay(base: ProfileConfig, top: ProfileConfig) -> ProfileConfig:
    """`top`, with the plugins and arguments of `base` on which it is silent."""
    pairs = zip(base.plugins.by_point().values(), top.plugins.by_point().values(), strict=True)
    names = dict.fromkeys(entry.name for entry in base.plugin_config + top.plugin_config)
    return replace(
        top,
        plugins=Plugins(*(_overlay_set(lower, upper) for lower, upper in pairs)),
        plugin_config=tuple(PluginConfig(name, {**base.raw_args(name), **top.raw_args(name)}) for name in names),
    )


def with_args(profile: ProfileConfig, plugin: str, **args: Any) -> ProfileConfig:
    """The profile with some of one plugin's arguments replaced."""
    return overlay(profile, replace(profile, plugins=Plugins(), plugin_config=(PluginConfig(plugin, args),)))


def _overlay_set(lower: PluginSet, upper: PluginSet) -> PluginSet:
    decided = {ref.name for ref in upper.enabled + upper.disabled}
    kept = () if "*" in decided else tuple(ref for ref in lower.enabled if ref.name not in decided)
    return PluginSet(kept + upper.enabled, tuple(dict.fromkeys(lower.disabled + upper.disabled)))
