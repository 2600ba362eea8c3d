import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from moorage.sandbox.controlplane import ControlPlane
from tests.cli import command
from tests.report.page.looking import region, text_of
from tests.report.page.test_served_pages import port_of
from tests.support.cluster import Cluster
from tests.support.live import ALONE, Installation, create
from tests.support.live_queues import FLAVOR, install, nodes, queued, team, wait_running

EXAMPLE = command.SHOP.parent / "queues"


def test_a_page_lists_the_queues_and_where_their_work_runs(page_of):
    page = page_of("explain", [], f"--filename={EXAMPLE / 'cluster.yaml'}")

    assert "speech 1 waiting nvidia.com/gpu · h100 16 of 8, 8 borrowed" in text_of(region(page, "Queues"))
    assert "default/Job/tune is number 1 of 1 in queue speech" in text_of(region(page, "In line"))
    region(page, "Queues").get_by_text("speech").click()
    assert text_of(region(page, "Details")).endswith("1. default/Job/tune 2 NODES gpu-2 gpu-3")


@pytest.mark.cluster
@pytest.mark.slow
def test_the_served_page_and_the_questions_agree_on_a_live_cluster(visit):
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        with ThreadPoolExecutor() as apart:  # The browser's event loop has this thread.
            apart.submit(install, cluster).result()
        create(cluster, *nodes(3), FLAVOR, *team("a", 1), *team("b", 1))
        with Installation(cluster) as moorage:
            page = visit(f"http://127.0.0.1:{port_of(moorage.start(ALONE))}/")
            create(cluster, *(queued(name, "a") for name in ("one", "two")))
            wait_running(cluster, "one", "two")
            create(cluster, queued("three", "a"))

            expect(region(page, "Queues")).to_contain_text("1 waiting")
            expect(region(page, "Queues")).to_contain_text("8 of 4, 4 borrowed")

        live = ("--kubeconfig", plane.kubeconfig)
        _, a, _ = command.answer("queues", *live)["queues"]
        assert (a["accounts"][0]["borrowed"], [each["name"] for each in a["waiting"]]) == (4, ["Pod/three"])
        raised = json.dumps(team("a", 2)[0])
        plan = command.answer("plan", "--live", *live, "-f", "-", stdin=raised)
        assert [(each["name"], each["edited"], each["started"]) for each in plan["queues"]] == [
            ("a", True, ["default/Pod/three"])
        ]
