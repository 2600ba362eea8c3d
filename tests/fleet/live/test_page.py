import pytest
from playwright.sync_api import expect

from tests.cli.command import answer, listed
from tests.report.page.conftest import browser, visit  # noqa: F401 - the fleet is started once, for this package
from tests.support.live_fleet import ACCOUNT, ON_ONE_WORKER, deployment, policy

pytestmark = ON_ONE_WORKER


def test_the_page_shows_the_shares_and_the_cost_that_the_plan_gave(fleet, app, visit):  # noqa: F811
    workload = deployment("drawn", 3)
    objects = [app.own(workload), app.own(policy(workload, weights={"eu": 2, "us": 1}))]
    members = [*fleet.member_flags, f"--member=asia={fleet.kubeconfig('asia', *ACCOUNT)}"]
    plan = answer("fleet", "plan", "-f", "-", *members, stdin=listed(*objects, *fleet.sandbox.cluster_objects()))
    app.create(*objects)
    app.wait_running("drawn", {"eu": 2, "us": 1})
    address = fleet.controller.wait_for_log(r"serving\W+address\W+([\d.]+:\d+)")[1]

    page = visit(f"http://{address}/")

    row = page.get_by_role("row", name=f"{app.namespace}/drawn")
    expect(row).to_contain_text("eu 2 (2 ready)us 1 (1 ready)")
    expect(page.locator("header")).to_contain_text("This copy leads")
    expect(page.locator("header")).to_contain_text("every pod of the members that can be reached")
    cost = float(row.get_by_role("cell").nth(2).inner_text())
    assert cost == pytest.approx(plan["workloads"][0]["hourly_cost"], rel=0.05)
    page.get_by_label("Search").fill(f"{app.namespace}/drawn-")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_contain_text(f"{app.namespace}/drawn-")


@pytest.mark.slow
def test_cut_off_from_the_hub_the_page_says_so(fleet, visit):  # noqa: F811
    address = fleet.controller.wait_for_log(r"serving\W+address\W+([\d.]+:\d+)")[1]
    caption = visit(f"http://{address}/").locator("#caption")
    expect(caption).to_have_text("The fleet now, read-only")

    fleet.cut("hub", silently=True)
    expect(caption).to_contain_text("Cut off from the API server")

    fleet.restore()
    expect(caption).to_have_text("The fleet now, read-only")
