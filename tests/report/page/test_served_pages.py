import re
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect

from tests.report.page.looking import cell, names, region, text_of
from tests.support.builders import node, with_spec
from tests.support.live import ALONE, Installation, pod
from tests.support.proxy import FaultProxy

pytestmark = pytest.mark.cluster


@pytest.fixture
def moorage(cluster):
    with Installation(cluster) as installation:
        yield installation


def port_of(process):
    return int(process.wait_for_log(r"serving\W+address\W+[\d.]+:(\d+)")[1])


def status(process, path, host, method="GET"):
    connection = HTTPConnection("127.0.0.1", port_of(process), timeout=60)
    try:
        connection.request(method, path, headers={"Host": host})
        return connection.getresponse().status
    finally:
        connection.close()


def test_the_page_follows_the_cluster_and_keeps_the_search_and_the_selection(cluster, moorage, visit):
    cluster.create(node("alpha"))
    cluster.create(node("beta", "1"))
    scheduler = moorage.start(ALONE)
    page = visit(f"http://127.0.0.1:{port_of(scheduler)}/")
    page.get_by_label("Search").fill("alpha")
    cell(page, "alpha").click()

    cluster.create(pod("fits", "2"))
    cluster.create(pod("alpha-giant", "99"))

    expect(region(page, "Details")).to_contain_text("default/fits")
    expect(region(page, "Pending")).to_contain_text("2 Insufficient cpu")
    expect(page.locator("header")).to_contain_text("This copy leads: leader election is off")
    assert page.get_by_label("Search").input_value() == "alpha"
    assert (names(page, ":focus"), names(page, ".dim")) == (["alpha"], ["beta"])
    scheduler.kill()
    expect(page.locator("#caption")).to_contain_text("Not updated since")
    assert "default/fits" in text_of(region(page, "Details"))


def test_the_page_says_whose_pods_it_counts_and_whether_it_leads(cluster, moorage, visit):
    cluster.create(pod("ours"))
    cluster.create(with_spec(pod("theirs"), schedulerName="another"))
    timing = {"leaderElection": {"leaseDuration": "30s", "renewDeadline": "20s", "retryPeriod": "500ms"}}
    leader = moorage.start(config=timing)
    standby = moorage.start(config=timing, until="standing by")
    holder = moorage.lease()["spec"]["holderIdentity"]
    first, second = (visit(f"http://127.0.0.1:{port_of(each)}/").locator("header") for each in (leader, standby))

    expect(first).to_contain_text("This copy leads: it holds the Lease")
    expect(second).to_contain_text(re.compile(f"This copy stands by: the Lease .* is held by {holder}"))
    for header in (first, second):
        expect(header).to_contain_text("Pending are only those for moorage, and not the 1 for other schedulers")
        expect(header).to_contain_text("1 pending")

    leader.popen.terminate()

    expect(second).to_contain_text("This copy leads")
    expect(first).to_contain_text("Not updated since")
    expect(first).not_to_contain_text("leads")


def test_on_loopback_the_page_is_read_only_and_answers_to_no_foreign_name(moorage):
    scheduler = moorage.start(ALONE)

    for path in ("/", "/picture.json"):
        hosts = ("localhost:1", "127.0.0.1", "[::1]:1", "other.example", "localhost.other.example")
        assert [status(scheduler, path, host) for host in hosts] == [200, 200, 200, 403, 403]
        assert status(scheduler, path, "localhost", "POST") == 405
    assert status(scheduler, "/metrics", "other.example") == 200


def test_on_every_address_the_page_is_served_only_when_asked_for(moorage):
    installed = moorage.start(ALONE, "--listen=0.0.0.0:0")
    asked = moorage.start(ALONE, "--listen=0.0.0.0:0", "--page-host=map.example")

    assert [status(installed, path, "localhost") for path in ("/", "/picture.json", "/readyz")] == [404, 404, 200]
    assert [status(asked, "/picture.json", host) for host in ("map.example:80", "other.example")] == [200, 403]


def test_cut_off_from_the_api_server_the_page_says_so_until_it_has_caught_up(cluster, moorage, visit):
    cluster.create(node("alpha"))
    with FaultProxy(cluster.plane) as proxy:
        page = visit(f"http://127.0.0.1:{port_of(moorage.start(ALONE, proxy=proxy))}/")
        caption = page.locator("#caption")
        expect(caption).to_have_text("The cluster now, read-only")

        cut = proxy.drop(".*", "", count=None)
        proxy.cut_watches()
        cluster.create(node("beta"))

        expect(caption).to_have_text(re.compile(r"Cut off from the API server \(.+\)\. .* last seen, at \d"))
        assert (caption.get_attribute("class"), names(page)) == ("bad", ["alpha"])

        cut.release()

        expect(caption).to_have_text("The cluster now, read-only")
        assert names(page) == ["alpha", "beta"]
