"""Which objects a policy selects: kinds are told apart by group, and each cluster keeps its own system objects."""

from tests.support.builders import deployment, document, pod_spec
from tests.support.fleet_output import placement
from tests.support.fleet_policies import Planned, cases, placement_policy, propagation

NAMESAKES = {
    "CloudNativePG's Cluster": ("postgresql.cnpg.io/v1", "Cluster", None),
    "Cluster API's ClusterClass": ("cluster.x-k8s.io/v1beta1", "ClusterClass", "default"),
    "Longhorn's Node": ("longhorn.io/v1beta2", "Node", None),
    "Service Bus's Namespace": ("servicebus.azure.com/v1api20211101", "Namespace", None),
    "Rancher's Bundle": ("fleet.cattle.io/v1alpha1", "Bundle", None),
    "a custom List": ("example.com/v1", "List", None),
    "a custom CronJob": ("example.com/v1", "CronJob", None),
}


@cases(("api_version", "kind", "namespace"), NAMESAKES)
def test_a_namesake_of_another_group_is_an_ordinary_object(api_version, kind, namespace):
    thing = document(api_version, kind, "thing", namespace, spec={"size": 3})
    bundle = document("moorage.dev/v1alpha1", "Bundle", "all", spec={"objects": [thing]})
    for given in (thing, bundle):
        planned = Planned(given, placement(thing, strategy="Replicate"))
        assert planned.objects_in("a")[f"{kind}/thing"]["metadata"] == {"name": "thing", "namespace": "default"}
        assert planned.result.unplanned == [f"{kind}/thing"] * (kind in ("Cluster", "CronJob"))


def test_a_cluster_scoped_kind_loses_the_namespace_that_a_chart_gave_it():
    issuer = document("cert-manager.io/v1", "ClusterIssuer", "ca", "shop")
    policy = propagation(namespace=None, selector={"apiVersion": "cert-manager.io/v1", "kind": "ClusterIssuer"})
    assert Planned(issuer, policy).objects_in("a")["ClusterIssuer/ca"]["metadata"] == {"name": "ca"}


def test_only_kueues_workload_is_known_to_make_no_pods():
    spec = {"template": {"spec": pod_spec("1")}}
    objects = [document(f"{group}/v1", "Workload", group, spec=spec) for group in ("kueue.x-k8s.io", "example.com")]
    assert Planned(*objects).result.unplanned == ["Workload/example.com"]


KIND = {"apiVersion": "apps/v1", "kind": "Deployment"}
LABELLED = KIND | {"labelSelector": {"matchLabels": {"app": "dns"}}}
SYSTEM = {
    "a whole kind skips kube-system": ("kube-system", propagation(namespace=None, selector=KIND), False),
    "and any other kube-": ("kube-flannel", propagation(namespace=None, selector=KIND), False),
    "and Karmada's own": ("karmada-system", propagation(namespace=None, selector=KIND), False),
    "but not a name that only begins alike": ("kubeflow", propagation(namespace=None, selector=KIND), True),
    "a whole kind skips it from within too": ("kube-system", placement_policy("p", "kube-system", [KIND]), False),
    "labels across namespaces skip it": ("kube-system", propagation(namespace=None, selector=LABELLED), False),
    "labels within it select": ("kube-system", placement_policy("p", "kube-system", [LABELLED]), True),
    "a name selects": ("kube-system", propagation(namespace=None, selector=KIND | {"name": "dns"}), True),
}


@cases(("namespace", "policy", "is_placed"), SYSTEM)
def test_system_namespaces(namespace, policy, is_placed):
    dns = deployment("dns", 1, "1", namespace=namespace)
    dns["metadata"]["labels"] = {"app": "dns"}
    assert bool(Planned(dns, policy).shares) == is_placed


def test_a_policy_for_all_namespaces_skips_the_systems():
    namespaces = [document("v1", "Namespace", name) for name in ("kube-system", "shop")]
    policy = propagation(namespace=None, selector={"apiVersion": "v1", "kind": "Namespace"})
    assert set(Planned(*namespaces, policy).objects_in("a")) == {"Namespace/shop"}
