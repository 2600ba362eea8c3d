"""What no profile can switch off."""

import pytest

from tests.cli.command import answer, listed
from tests.support.builders import deployment, node, pod
from tests.support.fleet_policies import WEB, placement_policy
from tests.support.gang_builders import lws, members, pod_group, racks, template
from tests.support.questions import configuration_file, placements, planned

FEWEST = [{"name": name} for name in ("PrioritySort", "NodeResourcesFit", "DefaultBinder")]
PROFILES = {
    "the default": {},
    "its own filters": {"plugins": {"filter": {"disabled": [{"name": "*"}], "enabled": FEWEST[1:2]}}},
    "the fewest plugins": {"plugins": {"multiPoint": {"disabled": [{"name": "*"}], "enabled": FEWEST}}},
}
FIELDS = {
    "workloadRef": {"name": "w", "podGroup": "g"},
    "schedulingGroup": {"podGroupName": "g"},
}


@pytest.fixture(params=PROFILES.values(), ids=list(PROFILES))
def config(request, tmp_path):
    return configuration_file(tmp_path, request.param)


@pytest.mark.parametrize("field", FIELDS)
def test_a_field_that_is_not_honoured_keeps_a_pod_and_its_gang_pending(config, field):
    asks = {field: FIELDS[field]}
    gang = [pod_group(2), members(2, 1)[0], members(2, 1, **asks)[1]]
    pods = planned([*racks({"a/r1": 2}), pod("alone", **asks), pod("plain"), *gang], config=config)
    assert [name for name, each in pods.items() if each.node] == ["plain"]
    assert all(f"spec.{field}" in pods[name].message for name in ("alone", "g-0", "g-1"))


def test_no_profile_places_a_pod_without_its_devices(config):
    claiming = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "missing"}])
    message = planned([node("n0"), claiming], config=config)["p"].message
    assert "could not find ResourceClaim" in message or "the pod claims devices, and profile" in message


def test_capacity_counts_no_such_pod(config):
    asks = {"workloadRef": FIELDS["workloadRef"]}
    for workload in (
        deployment("web", 1, "1", **asks),
        lws(2, name="web", templates={"workerTemplate": template(**asks)}),
    ):
        given = listed(*racks({"a/r1": 2}), workload)
        result = answer("capacity", "-f", "-", "web", f"--config={config}", stdin=given)
        assert result["more"] == 0
        assert "spec.workloadRef" in result["message"]


def test_a_fleet_gives_such_a_workload_to_no_member(config, tmp_path):
    (member := tmp_path / "member.json").write_text(listed(node("n0")))
    workloads = deployment("web", 1, "1", workloadRef=FIELDS["workloadRef"]), deployment("plain", 1, "1")
    given = listed(*workloads, placement_policy(workloads=[WEB, WEB | {"name": "plain"}]))
    result = answer("fleet", "plan", "-f", "-", f"--cluster=eu={member}", f"--config={config}", stdin=given)
    assert {each["name"]: each["clusters"] for each in result["workloads"]} == {"web": {}, "plain": {"eu": 1}}


def test_a_gated_pod_is_not_placed_since_the_server_would_not_bind_it(config):
    objects = [node("n0"), pod("gated", schedulingGates=[{"name": "example.com/quota"}]), pod("plain")]
    assert placements(objects, config=config) == {"gated": None, "plain": "n0"}


def test_without_their_filters_plugins_still_refuse_and_name_nodes_as_upstream(tmp_path):
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["small"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [named]}}}
    pods = [
        pod("claims", claims=["missing"]),
        pod("daemon", "1", affinity=affinity),
        pod("picky", nodeSelector={"a": "b"}),
    ]
    config = configuration_file(tmp_path, PROFILES["its own filters"])
    placed = placements([node("large", "64", "1Ti"), node("small", "1"), *pods], config=config)
    assert (placed["claims"], placed["daemon"], bool(placed["picky"])) == (None, "small", True)
