"""A fleet in which each member is one node, for tests of what a policy means."""

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.fleet.offline.plan import FleetPlanning
from tests.support.builders import deployment, document, node

WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}


def web(replicas=6, **metadata):
    """Each replica takes one core."""
    made = deployment("web", replicas, "1")
    return made | {"metadata": made["metadata"] | metadata}


def cluster(name, labels=None, **spec):
    return document("moorage.dev/v1alpha1", "Cluster", name, labels=labels, spec=spec)


def placement_policy(name="p", namespace="default", workloads=(WEB,), **spec):
    spec = {"workloads": list(workloads), **spec}
    return document("moorage.dev/v1alpha1", "PlacementPolicy", name, namespace, spec=spec)


def propagation(name="p", namespace="default", selector=WEB, placement=None, **spec):
    """Without a namespace, a ClusterPropagationPolicy."""
    kind = "PropagationPolicy" if namespace else "ClusterPropagationPolicy"
    spec |= {"resourceSelectors": [selector], "placement": placement or {}}
    return document("policy.karmada.io/v1alpha1", kind, name, namespace, spec=spec)


class Planned:
    """`cores` gives the members; `present` the replicas of `web` that they have."""

    def __init__(self, *objects, cores=None, present=None):
        members = {}
        for name, cpu in (cores or dict.fromkeys("abc", 20)).items():
            running = [web(present[name])] if name in (present or {}) else []
            members[name] = moorage.load(objects=[node("only", cpu), *running])
        self._planning = FleetPlanning(moorage.load(objects=objects), members)
        self.result = self._planning.result()
        self.warnings = self.result.warnings

    @property
    def workload(self):
        return self.result.workloads[0]

    @property
    def shares(self):
        return self.workload.clusters

    def objects_in(self, member):
        """What `--out` would write, by "kind/name"."""
        contents, _ = self._planning.contents(with_secrets=False)
        return {f"{body['kind']}/{body['metadata']['name']}": body for body in contents[member].values()}

    def web_in(self, member):
        return self.objects_in(member)["Deployment/web"]

    def container_in(self, member):
        return self.web_in(member)["spec"]["template"]["spec"]["containers"][0]


def refusal(*objects):
    with pytest.raises(InputError) as raised:
        Planned(*objects).objects_in("a")
    return str(raised.value)


def cases(names, table):
    """Parametrises a test by a table whose keys state the rule."""
    return pytest.mark.parametrize(names, table.values(), ids=table)
