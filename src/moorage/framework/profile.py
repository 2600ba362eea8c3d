"""A profile: the plugins that run at each extension point under one scheduler name."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from moorage.api.config.model import PluginRef
from moorage.framework.diagnosis import Error
from moorage.framework.filters import Filter, FixedFilter, Reach, Scorer
from moorage.framework.holds import beside_holders
from moorage.framework.internal_plugin import Binding, InternalPlugin, PluginError, Setup
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.framework.panel import Panel, in_order
from moorage.framework.plugin import Refusal, Rejection, Wait
from moorage.framework.preemption.victims import Preemption, VictimSearch
from moorage.framework.score_cache import ScoreCache, Verdicts, cache_key
from moorage.state.cache import BoundedCache, Sightings, WaryCache
from moorage.state.cluster import Cluster
from moorage.state.pods import Allocation, PodRecord
from moorage.state.shapes import Family

MakePlugin = Callable[[Setup], InternalPlugin]
_Ask = Callable[[PodRecord], Filter | Scorer | Refusal | None]
_Asker = tuple[int, str, _Ask]
_Refused = tuple[int, str, str]
"""Both begin with the plugin's place in the profile's order, and its name."""
_Answers = tuple[list[Filter], list[Scorer], _Refused | None]
_Supposition = tuple[str, Callable[[PodRecord], Filter | None]]
_CACHED_CELLS = 1_000_000
_LOADS_REMEMBERED = 8192
_ROW = Reach.ROW
_AS_IT_IS = nullcontext()
UNHONOURED = "UnhonouredFields"
"""The plugin that is in every profile, and refuses what none would honour."""


def _pre_filter_alone(plugin: InternalPlugin, pod: PodRecord) -> Filter | Refusal | None:
    """Without its filter a plugin still refuses a pod outright, or keeps it to the nodes that it names, as upstream."""
    answer = plugin.pre_filter(pod)
    if not isinstance(answer, Filter):
        return answer
    if answer.named_nodes is None:
        return None
    others = Rejection(~answer.named_nodes, f"node(s) didn't satisfy plugin(s) [{plugin.name}]")
    return FixedFilter(answer.key, [others], lambda _: ["is not a node that the pod names"])


class Profile:
    """Its judges last for the cluster's epoch, and are shared by the pods of one shape."""

    def __init__(
        self,
        cluster: Cluster,
        setup: Setup,
        points: Mapping[str, Sequence[PluginRef]],
        registry: Mapping[str, MakePlugin],
        cacheable: bool,
    ) -> None:
        self.name = setup.profile.scheduler_name
        self.plugins = {name: registry[name](setup) for name in {ref.name for refs in points.values() for ref in refs}}

        def at(point: str, hook: Callable[..., object]) -> list[InternalPlugin]:
            enabled = [self.plugins[ref.name] for ref in points[point]]
            return [each for each in enabled if getattr(type(each), hook.__name__) is not hook]

        self.pre_binders = at("preBind", InternalPlugin.pre_bind)
        self.binders = sorted(at("bind", InternalPlugin.bind), key=lambda each: each.binds_every_pod)
        self.post_binders = at("postBind", InternalPlugin.post_bind)
        self.prepares_every_pod = any(not each.prepares_only_allocations for each in self.pre_binders)
        self.queue_sort = self.plugins[points["queueSort"][0].name].queue_sort
        self._gates = at("preEnqueue", InternalPlugin.pre_enqueue)
        self._post_filters = at("postFilter", InternalPlugin.post_filter)
        self.preempts = any(each.preempts for each in self._post_filters)
        filters = at("filter", InternalPlugin.pre_filter)
        hooks: list[tuple[InternalPlugin, _Ask]] = [(each, each.pre_filter) for each in filters]
        unfiltered = [each for each in at("preFilter", InternalPlugin.pre_filter) if each not in filters]
        hooks += [(each, partial(_pre_filter_alone, each)) for each in unfiltered]
        self._filtering = filters + unfiltered
        self._filter_places = {each.name: place for place, each in enumerate(filters)}
        hooks += [(each, each.pre_score) for each in at("score", InternalPlugin.pre_score)]
        self._askers_of_rules, self._askers_of_pod = (
            [(place, each.name, ask) for place, (each, ask) in enumerate(hooks) if each.reads_only_rules == wanted]
            for wanted in (True, False)
        )
        self._askers_of_requests = [
            each for each in self._askers_of_pod if not hooks[each[0]][0].judges_only_allocations
        ]
        self._weights = {ref.name: ref.weight for ref in points["score"]}
        self._allocators = at("reserve", InternalPlugin.allocate)
        self._of_devices = next((each for each in filters if each.allocates_devices and each in self._allocators), None)
        for each in self.plugins.values():
            each.meet(at("score", InternalPlugin.prefer_devices))
        self._reservers = at("reserve", InternalPlugin.reserve)
        self._permitters = at("permit", InternalPlugin.permit)
        self.has_admitters = bool(self._reservers or self._permitters)
        self._cluster = cluster
        self._cacheable = cacheable
        self._supposed: _Supposition | None = None
        self._epoch, self._load_epoch = cluster.epoch, cluster.load_epoch
        self._judges: WaryCache[Hashable, Judge] = WaryCache(0)
        self._amended_judges: BoundedCache[Hashable, Judge] = BoundedCache(0)
        self._panels: WaryCache[Family, tuple[Panel, _Refused | None]] = WaryCache(0)
        self._loads_asked = Sightings()
        self._score_caches: WaryCache[Hashable, ScoreCache] = WaryCache(0)
        self._begin_epoch()

    def gate(self, pod: PodRecord) -> Refusal | None:
        for each in self._gates:
            if refusal := each.pre_enqueue(pod):
                return refusal
        return None

    def judge(self, pod: PodRecord) -> Judge:
        devices = self._cluster.devices
        if devices is None or (ask := devices.ask_of(pod)) is None:
            return self._judge(pod, None)
        judge = self._judge(pod, ask)
        if (plugin := self._of_devices) is None:
            return judge.refusing(UNHONOURED, f"the pod claims devices, and profile {self.name} allocates none")
        fault = not judge.refusal and plugin.fault(pod, judge.filters)
        return judge.refusing(plugin.name, Error(fault)) if fault else judge

    def _judge(self, pod: PodRecord, ask: Hashable) -> Judge:
        if self._epoch != self._cluster.epoch:
            self._begin_epoch()
        family = self._cluster.shapes.family_of(pod)
        if pod.allocates or not self._cacheable:
            return self._amended(self._new_judge(pod, family, ask), pod)
        shape = (family, pod.traits, pod.priority, ask)
        if (judge := self._judges.get(shape)) is None:
            judge = self._new_judge(pod, family, ask)
            if not judge.has_new_requests:
                self._judges.keep(shape, judge)
        if self._supposed is None:
            return judge
        return self._amended_judges.get(shape) or self._amended_judges.keep(shape, self._amended(judge, pod))

    @contextmanager
    def supposing(self, plugin: str, filter_for: Callable[[PodRecord], Filter | None]) -> Iterator[None]:
        """Meanwhile that plugin, if it filters, also applies this filter, which may read only the pod's shape.

        Unlike a change to the nodes, this leaves every cache as it is.
        """
        self._supposed = (plugin, filter_for) if plugin in self._filter_places else None
        try:
            yield
        finally:
            self._supposed = None
            self._amended_judges.clear()

    def room_key(self, pod: PodRecord) -> Hashable | None:
        """Pods with equal keys suit the same nodes. None if more than requests bound this one's room."""
        keys = tuple([each.room_key(pod) for each in self._filtering])
        return None if pod.allocates or self._supposed or None in keys else (self.name, keys)

    def post_filter(self, pod: PodRecord, search: VictimSearch) -> Paced[Preemption]:
        outcome = Preemption()
        for each in self._post_filters:
            outcome = (yield from each.post_filter(pod, search)) or outcome
            if outcome.candidates or outcome.is_final:
                break
        return outcome

    def assume(self, pod: PodRecord, row: int) -> Binding:
        """Place the pod with its allocations. All of this is in the state, so a trial can roll it back."""
        node = self._cluster.nodes.names[row]
        allocations: Sequence[Allocation] = ()
        if pod.allocates or self._cluster.devices:
            with beside_holders(self._cluster, pod, row) if self._cluster.holds else _AS_IT_IS:
                allocations = [made for each in self._allocators for made in each.allocate(pod, row)]
        self._cluster.place_at(pod, node, row, allocations)
        return Binding(pod, node, allocations)

    def reserve(self, binding: Binding) -> Refusal | None:
        for each in self._reservers:
            if refusal := each.reserve(binding):
                return Refusal(f"{each.name} refused to reserve {binding.node}: {refusal.reason}")
        return None

    def unreserve(self, binding: Binding) -> None:
        for each in reversed(self._reservers):
            # The attempt has already failed, and the other plugins must still let go.
            with suppress(PluginError):
                each.unreserve(binding)

    def permit(self, binding: Binding) -> Refusal | Wait | None:
        waits = []
        for each in self._permitters:
            answer = each.permit(binding)
            if isinstance(answer, Refusal):
                return Refusal(f"{each.name} did not permit {binding.node}: {answer.reason}")
            if answer:
                waits.append(answer.seconds)
        return Wait(min(waits)) if waits else None

    def _begin_epoch(self) -> None:
        cluster = self._cluster
        caches: list[BoundedCache[Any, Any]] = [self._judges, self._amended_judges, self._panels]
        if self._load_epoch != cluster.load_epoch or not self._score_caches:
            caches.append(self._score_caches)
            self._verdicts = Verdicts()
        self._epoch, self._load_epoch = cluster.epoch, cluster.load_epoch
        for cache in caches:
            # A wary one still knows the keys that it has seen, and so keeps them at once.
            cache.clear()
            cache.limit = min(2048, max(64, _CACHED_CELLS // (len(cluster.nodes) + 1)))

    def _new_judge(self, pod: PodRecord, family: Family, ask: Hashable) -> Judge:
        panel, refused = self._panels.get(family) or self._panels.keep(family, self._new_panel(pod))
        filters, scorers, own = self._ask(
            pod, self._askers_of_pod if pod.allocates or ask else self._askers_of_requests
        )
        refused = min(refused, own) if refused and own else refused or own
        parts: list[Filter | Scorer] = [*filters, *scorers]
        for each in parts:
            if each.reach is not _ROW:
                panel = Panel(self._cluster, in_order(panel.filters, filters), in_order(panel.scorers, scorers))
                filters, scorers = [], []
                break
        judge = Judge(panel, pod.priority, refused and refused[1:], self._score_cache, filters, scorers)
        judge.has_new_requests = self._loads_asked.is_first(pod.traits.load, _LOADS_REMEMBERED)
        return judge

    def _new_panel(self, pod: PodRecord) -> tuple[Panel, _Refused | None]:
        filters, scorers, refused = self._ask(pod, self._askers_of_rules)
        return Panel(self._cluster, filters, scorers), refused

    def _amended(self, judge: Judge, pod: PodRecord) -> Judge:
        if self._supposed is None:
            return judge
        plugin, filter_for = self._supposed
        if (extra := filter_for(pod)) is None:
            return judge
        extra.plugin, places = plugin, self._filter_places
        filters = sorted([*judge.filters, extra], key=lambda each: places.get(each.plugin, len(places)))
        return judge.with_filters(filters)

    def _ask(self, pod: PodRecord, askers: Sequence[_Asker]) -> _Answers:
        filters, scorers, refused = [], [], None
        for place, name, ask in askers:
            if (answer := ask(pod)) is None:
                continue
            if isinstance(answer, Scorer):
                answer.place, answer.plugin, answer.weight = place, name, self._weights[name]
                scorers.append(answer)
            elif isinstance(answer, Filter):
                answer.place, answer.plugin = place, name
                filters.append(answer)
            else:
                refused = refused or (place, name, answer.reason)
        return filters, scorers, refused

    def _score_cache(
        self, filters: Sequence[Filter], scorers: Sequence[Scorer], held_against: int | None
    ) -> ScoreCache:
        # Keyed on what the plugins read, so that all shapes of equal requests share one vector.
        key = (cache_key(filters, scorers), held_against, self._cluster.lent)
        return self._score_caches.get(key) or self._score_caches.keep(
            key, ScoreCache(self._cluster, filters, scorers, held_against, self._verdicts)
        )
