"""How a plan reads device objects: older versions, slips of the pen, edits, and what the API server refuses."""

import json

import pytest

import moorage
from moorage.planning.snapshot import snapshot
from tests.support import nvidia
from tests.support.builders import deployment, document, node, pod, with_metadata, with_spec

CLUSTER = [node("n"), *nvidia.classes(), nvidia.gpus("n", 4)]
USER = pod("user", **nvidia.from_claim("c"))


def planned(*objects):
    return moorage.plan(moorage.load(objects=objects))


def findings(plan, code):
    return [each.message for each in plan.findings if each.code == code]


def selecting(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def test_v1beta1_and_v1beta2_mean_what_v1_does():
    current = nvidia.gpus("n", 4)
    nested = [{"name": each.pop("name"), "basic": each} for each in map(dict, current["spec"]["devices"])]
    second_root = selecting("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:01'")
    flat = {"devices": {"requests": [{"name": "gpu", "deviceClassName": nvidia.GPUS, "count": 2, **second_root}]}}
    older = [with_spec(current, devices=nested), with_spec(nvidia.template(), spec=flat)]
    user = pod("user", **nvidia.from_template())
    for version, objects in (("v1beta1", older), ("v1beta2", [current, nvidia.template("gpu", 2, **second_root)])):
        given = [each | {"apiVersion": f"resource.k8s.io/{version}"} for each in (*nvidia.classes(), *objects)]
        plan = planned(node("n"), *given, user)
        assert plan.pods[0].devices == ["gpu.nvidia.com/n/gpu-2", "gpu.nvidia.com/n/gpu-3"]
        assert not findings(plan, "misspelt") and not findings(plan, "refused")


def test_a_misspelt_field_of_a_request_is_a_doubt():
    (doubt,) = findings(planned(*CLUSTER, nvidia.device_claim("c", selector=[]), USER), "misspelt")
    assert "spec.devices.requests[].exactly.selector: unknown field, ignored; did you mean selectors?" in doubt


def test_a_refusal_names_file_object_and_field_and_spares_other_pods(tmp_path):
    wrong = nvidia.device_claim("c", **selecting("device.capacity['gpu.nvidia.com'].memory > 40"))
    other = [nvidia.template(), pod("other", **nvidia.from_template())]
    (tmp_path / "all.json").write_text(json.dumps([*CLUSTER, wrong, USER, *other]))

    plan = moorage.plan(moorage.load(tmp_path / "all.json"))

    (refusal,) = findings(plan, "refused")
    assert "all.json" in refusal and "ResourceClaim default/c is invalid" in refusal
    assert "spec.devices.requests[0].exactly.selectors[0].cel.expression: compilation failed" in refusal
    assert {each.name: each.node for each in plan.pods} == {"user": None, "other": "n"}


def test_the_pods_of_an_invalid_template_say_what_is_wrong_with_it():
    plan = planned(*CLUSTER, nvidia.template(same="model"), deployment("web", **nvidia.from_template()))
    assert plan.pods[0].node is None
    assert 'spec.spec.devices.constraints[0].matchAttribute: Invalid value: "model"' in plan.pods[0].message


USES = {
    "whole": ([{"name": "gpu"}], ""),
    "two requests": ([{"name": "gpu", "request": "a"}, {"name": "gpu", "request": "b"}], ""),
    "unknown": ([{"name": "gpus"}], '[0]: Not found: "gpus": must be one of the names in spec.resourceClaims: gpu'),
    "nameless": ([{"request": "a"}], "[0].name: Required value"),
    "twice": ([{"name": "gpu"}] * 2, '[1]: Duplicate value: "gpu"'),
    "a request twice": ([{"name": "gpu", "request": "a"}] * 2, '[1]: Duplicate value: "gpu/a"'),
    "whole, then a part": ([{"name": "gpu"}, {"name": "gpu", "request": "a"}], '[1]: Duplicate value: "gpu"'),
    "a part, then whole": ([{"name": "gpu", "request": "a"}, {"name": "gpu"}], '[1]: Duplicate value: "gpu"'),
    "a subrequest": ([{"name": "gpu", "request": "a/b"}], '[0].request: Invalid value: "a/b"'),
}


@pytest.mark.parametrize("field", ["containers", "initContainers"])
@pytest.mark.parametrize(("uses", "fault"), USES.values(), ids=list(USES))
def test_a_container_uses_only_claims_of_its_pod_and_each_once(field, uses, fault):
    container = {"name": "user", "image": "app", "resources": {"limits": {"cpu": "1"}, "claims": uses}}
    limits = document(
        "v1", "LimitRange", "l", "default", spec={"limits": [{"type": "Container", "default": {"memory": "1Mi"}}]}
    )
    plan = planned(*CLUSTER, limits, nvidia.device_claim("c"), with_spec(USER, **{field: [container]}))
    assert plan.summary.placed == (not fault)
    assert not fault or f"spec.{field}[0].resources.claims{fault}" in plan.pods[0].message


def test_an_invalid_slice_is_refused_but_its_devices_count():
    wrong = nvidia.gpus("n", 1)
    wrong["spec"]["devices"][0]["attributes"]["numa-node"] = {"int": 0}
    plan = planned(node("n"), *nvidia.classes(), wrong, nvidia.device_claim("c"), USER)
    assert "spec.devices[0].attributes[numa-node]" in findings(plan, "refused")[0]
    assert plan.pods[0].node == "n"


@pytest.mark.parametrize("stored_meta", [{"uid": "u"}, {"uid": "u", "resourceVersion": "1"}])
@pytest.mark.parametrize("make", [nvidia.device_claim, nvidia.template])
def test_what_a_stored_claim_or_template_asks_for_cannot_change(make, stored_meta):
    stored = with_metadata(make("c", allocationMode="ExactCount"), **stored_meta)
    without_defaults = make("c")
    spec = without_defaults["spec"].get("spec", without_defaults["spec"])
    del spec["devices"]["requests"][0]["exactly"]["count"]

    assert findings(planned(*CLUSTER, stored, without_defaults), "refused") == []
    assert "cannot be changed" in findings(planned(*CLUSTER, stored, make("c", 2)), "refused")[0]


def test_a_snapshot_lacks_a_drivers_parameters_and_so_sees_no_change_in_them():
    template = nvidia.template()
    template["spec"]["spec"]["devices"]["config"] = [{"opaque": {"driver": nvidia.GPUS, "parameters": {"a": 1}}}]
    dump = moorage.load(objects=[*CLUSTER, with_metadata(template, uid="u", resourceVersion="1")])
    assert findings(planned(snapshot(dump._manifests), template), "refused") == []


def test_an_edit_that_breaks_a_stored_class_is_refused():
    gpus = nvidia.classes()[0]
    plan = planned(node("n"), with_metadata(gpus, uid="u"), with_spec(gpus, **selecting("device.drivr == 'a'")))
    assert "undefined field 'drivr'" in findings(plan, "refused")[0]
