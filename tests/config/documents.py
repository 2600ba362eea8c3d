"""Configuration documents for the tests: builders, and the cases that are also put to the real kube-scheduler."""

import yaml

from moorage.api.config.arguments import OWN_ARGS
from moorage.api.config.plugins import UPSTREAM_POINTS, resolve_plugins
from moorage.config.settings import load_configuration


def config(text="", version="v1"):
    header = {"apiVersion": f"kubescheduler.config.k8s.io/{version}", "kind": "KubeSchedulerConfiguration"}
    return header | (yaml.safe_load(text) or {})


def plugins(text, version="v1", plugin_config="[]"):
    return config(f"profiles: [{{plugins: {{{text}}}, pluginConfig: {plugin_config}}}]", version)


def args(plugin, text):
    return plugins("", plugin_config=f"[{{name: {plugin}, args: {{{text}}}}}]")


def policy(text=""):
    return {"apiVersion": "v1", "kind": "Policy"} | (yaml.safe_load(text) or {})


def config_map(name, key, document, namespace="kube-system"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: yaml.safe_dump(document)}}


def load(folder, *documents, **options):
    path = folder / "scheduler.yaml"
    path.write_text(yaml.safe_dump_all(documents))
    return load_configuration(path, **options)


def weights(configuration, point="score"):
    known = UPSTREAM_POINTS | dict.fromkeys(OWN_ARGS, frozenset())
    return {ref.name: ref.weight for ref in resolve_plugins(configuration.profiles[0], known)[point]}


FIT, SPREAD = "NodeResourcesFit", "PodTopologySpread"
ZONE = "{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}"
RATIO = "scoringStrategy: {type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [%s]}}"

REFUSED = {
    "a misspelt field": (config("profile: []"), "profile: unknown field (did you mean profiles?)"),
    "a field in the wrong case": (plugins("prefilter: {}"), "profiles[0].plugins.prefilter: unknown field"),
    "a wrong type": (config("profiles: {}"), "profiles: Expected `array`"),
    "an unknown version": (config(version="v2"), "apiVersion"),
    "a removed field in v1": (config("healthzBindAddress: ':1'"), "healthzBindAddress: unknown field"),
    "a percentage over 100": (config("percentageOfNodesToScore: 101"), "percentageOfNodesToScore"),
    "back-off that shrinks": (config("podInitialBackoffSeconds: 11"), "podMaxBackoffSeconds"),
    "two profiles of one name": (config("profiles: [{schedulerName: a}, {schedulerName: a}]"), "more than once"),
    "a nameless profile among several": (config("profiles: [{schedulerName: a}, {}]"), "needs a schedulerName"),
    "a duration without a unit": (config("leaderElection: {retryPeriod: '2'}"), "retryPeriod: '2' is not a duration"),
    "a duration beyond 64 bits": (config("leaderElection: {leaseDuration: 2562048h}"), "292 years"),
    "a lease no longer than its renewal": (config("leaderElection: {leaseDuration: 10s}"), "leaseDuration"),
    "a lock that is not a lease": (config("leaderElection: {resourceLock: endpoints}"), "resourceLock"),
    "a negative burst": (config("clientConnection: {burst: -1}"), "clientConnection.burst"),
    "a scoring extender without weight": (config("extenders: [{prioritizeVerb: p}]"), "extenders[0]"),
    "two binding extenders": (config("extenders: [{bindVerb: b}, {bindVerb: b}]"), "only one"),
    "an extender managing cpu": (config("extenders: [{managedResources: [{name: cpu}]}]"), "extended resource"),
    "arguments given twice": (plugins("", plugin_config=f"[{{name: {FIT}}}, {{name: {FIT}}}]"), "more than once"),
    "a misspelt argument": (args(FIT, "scoringstrategy: {}"), "did you mean scoringStrategy?"),
    "arguments of another kind": (args(FIT, "kind: NodeAffinityArgs"), "expected NodeResourcesFitArgs"),
    "a strategy without a type": (args(FIT, "scoringStrategy: {}"), "`type`"),
    "an unknown strategy": (args(FIT, "scoringStrategy: {type: Most}"), "args.scoringStrategy.type"),
    "a ratio without a shape": (args(FIT, RATIO % ""), "at least one point"),
    "a shape out of order": (args(FIT, RATIO % "{utilization: 5}, {utilization: 5}"), "rising utilization"),
    "a shape's score over 10": (args(FIT, RATIO % "{score: 11}"), "shape[0].score"),
    "a resource group with a slash": (args(FIT, "ignoredResourceGroups: [a.io/b]"), "before the slash"),
    "weighted balance": (args("NodeResourcesBalancedAllocation", "resources: [{name: cpu, weight: 2}]"), "must be 1"),
    "an affinity weight over 100": (args("InterPodAffinity", "hardPodAffinityWeight: 101"), "hardPodAffinityWeight"),
    "a misspelling inside an affinity": (args("NodeAffinity", "addedAffinity: {required: {}}"), "unknown field"),
    "constraints under System": (args(SPREAD, f"defaultConstraints: [{ZONE}]"), "defaultingType: List"),
    "a repeated constraint": (args(SPREAD, f"defaultingType: List, defaultConstraints: [{ZONE}, {ZONE}]"), "once"),
    "no preemption candidates": (
        args("DefaultPreemption", "minCandidateNodesPercentage: 0, minCandidateNodesAbsolute: 0"),
        "both be 0",
    ),
    "a negative bind time-out": (args("VolumeBinding", "bindTimeoutSeconds: -1"), "bindTimeoutSeconds"),
}

UNRESOLVABLE = {
    "an unknown plugin": (plugins("score: {enabled: [{name: ImageLocalty}]}"), "did you mean ImageLocality?"),
    "an unknown plugin under multiPoint": (plugins("multiPoint: {enabled: [{name: X}]}"), "Known plugins: Default"),
    "a point that the plugin lacks": (plugins("filter: {enabled: [{name: ImageLocality}]}"), "not a filter plugin"),
    "a plugin twice": (plugins("filter: {enabled: [{name: NodeName}, {name: NodeName}]}"), "more than once"),
    "a plugin twice under multiPoint": (plugins("multiPoint: {enabled: [{name: NodeName}, {name: NodeName}]}"), "once"),
    "no queue sort": (plugins("queueSort: {disabled: [{name: '*'}]}"), "exactly one plugin, and has none"),
    "no binder": (plugins("multiPoint: {disabled: [{name: DefaultBinder}]}"), "plugins.bind needs"),
}

OLD = {
    "alpha settings": config(
        """
        schedulerName: old
        algorithmSource: {provider: ClusterAutoscalerProvider}
        hardPodAffinitySymmetricWeight: 7
        disablePreemption: true
        bindTimeoutSeconds: 30
        plugins: {unreserve: {}}
        leaderElection: {lockObjectName: old, lockObjectNamespace: ops, resourceLock: endpoints}
        """,
        "v1alpha1",
    ),
    "most allocated": plugins(
        "score: {disabled: [{name: NodeResourcesLeastAllocated}], "
        "enabled: [{name: NodeResourcesMostAllocated, weight: 5}]}",
        "v1beta1",
        "[{name: NodeResourcesMostAllocated, args: {resources: [{name: a.io/gpu, weight: 3}]}}]",
    ),
    "default constraints": args(SPREAD, f"defaultConstraints: [{ZONE}]") | config(version="v1beta1"),
    "merged plugins": plugins(
        "filter: {disabled: [{name: '*'}], enabled: [{name: EBSLimits}, {name: GCEPDLimits}]}, "
        "score: {disabled: [{name: '*'}], enabled: [{name: SelectorSpread, weight: 4}]}"
    ),
    "default policy": policy(),
    "empty policy": policy("{predicates: [], priorities: []}"),
    "full policy": policy(
        """
        predicates:
        - {name: PodFitsResources, order: 1}
        - {name: Racked, argument: {labelsPresence: {labels: [rack], presence: true}}}
        priorities:
        - {name: EqualPriority, weight: 1}
        - {name: EvenPodsSpreadPriority, weight: 3}
        - {name: Young, weight: 2, argument: {labelPreference: {label: old, presence: false}}}
        - name: Fill
          weight: 4
          argument:
            requestedToCapacityRatioArguments: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}
        hardPodAffinitySymmetricWeight: 10
        extenders:
        - urlPrefix: http://extender.invalid
          BindVerb: bind
          enableHttps: false
          httpTimeout: 1500000000
          managedResources: [{name: a.io/fpga, ignoredByScheduler: true}]
        """
    ),
}
