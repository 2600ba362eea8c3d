from tests.cli import command
from tests.report.page.looking import cell, region, text_of
from tests.support.builders import node, pod
from tests.support.nvidia import classes, from_template, gpus, template

EXAMPLE = command.SHOP.parent / "devices"


def test_a_node_lists_its_devices_and_who_holds_them(page_of):
    page = page_of("plan", [], f"--filename={EXAMPLE}")
    cell(page, "gpu-1").click()
    details, about = text_of(region(page, "Details")), "gpu.nvidia.com · NVIDIA H100 · 80Gi"

    assert "gpu.nvidia.com 2 of 4, 2 free" in details
    assert f"4 DEVICES gpu-0 free {about} gpu-1 in use {about} default/notebook gpu-2 in use" in details


def test_a_shared_device_shows_how_much_is_taken(page_of):
    shared = gpus("a", 1, product="<b>H100</b>")
    shared["spec"]["devices"][0]["allowMultipleAllocations"] = True
    part = template(capacity={"requests": {"memory": "30Gi"}})
    page = page_of("plan", [*classes(), node("a"), shared, part, *(pod(each, **from_template()) for each in "pq")])
    cell(page, "a").click()

    expected = "gpu-0 memory 60Gi of 80Gi gpu.nvidia.com · <b>H100</b> · 80Gi default/p default/q"
    assert expected in text_of(region(page, "Details"))
