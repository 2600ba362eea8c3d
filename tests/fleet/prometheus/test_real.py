"""Queries, and `fleet plan`, against a real Prometheus."""

import time

import pytest

from moorage.fleet.live.prometheus import Server, read_once
from tests.cli.command import answer, listed, moorage
from tests.support.measured import REGIONS, TOTAL, TRIPS, following, regional_clusters
from tests.support.prometheus import running_prometheus
from tests.support.small_fleets import app, cluster, member

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("prometheus")]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    def counter(region):
        return lambda: f'served_total{{region="{region}"}} {time.monotonic()}'

    # A sample with its own timestamp is never marked as ended, like one that another Prometheus has sent.
    long_ago = int(1000 * (time.time() - 100))
    lines = [f'requests{{region="{region}"}} {each}' for region, each in {"eu": 120, "us": 30, "asia": 30}.items()]
    lines += [f'sent{{region="eu"}} 1 {long_ago}', 'sent{region="us"} 1', counter("eu")]
    lines += [f'pods{{zone="eu-1",pod="old"}} 1 {long_ago}', 'pods{zone="eu-1",pod="new"} 1']
    for one in REGIONS.values():
        lines += [f'round_trip_seconds{{from="{one}",to="{to}"}} 0.07' for to in REGIONS.values() if to != one]
    with running_prometheus(tmp_path_factory.mktemp("prometheus")) as running:
        for _ in range(3):
            running.show(*lines, counter("us"))
        running.show(*lines)
        yield running


PROBLEMS = {
    "sum by (region) (requests)": "",
    'sum by (region) (rate(served_total{region="eu"}[1m]))': "",
    'sum by (region) (label_replace(pods, "region", "$1", "zone", "(.*)-.*"))': "",
    'label_replace(requests, "region", "x-$1", "region", "(.*)")': "",
    "sum by (region) (requests) / on () group_left sum(requests)": "",
    "sum(errors) or vector(0)": "",
    "scalar(sum(requests))": "",
    "sum by (region) (sent)": "the series {region='eu'} is stale",
    'sum(sent{region="eu"}) + sum(requests)': "the result is stale",
    "sum by (region) (rate(served_total[1m]))": "the series {region='us'} is stale",
    "sum(requests) * 0 / 0": "the result is NaN",
    "errors": "the query returns no data",
    "requests[1m]": "must return an instant vector",
    "sum(": "parse error",
}


@pytest.mark.parametrize(("query", "problem"), PROBLEMS.items())
def test_a_result_is_as_old_as_the_samples_behind_it(prometheus, query, problem):
    reading = read_once(Server(prometheus.url, max_age=60), [query]).read(query, 0)
    assert problem in reading.problem and bool(reading.series) == (not problem), reading


@pytest.fixture
def plan(tmp_path, prometheus):
    def plan(objects, present=0):
        (tmp_path / "hub.json").write_text(listed(app(12), *objects))
        for name in REGIONS:
            (tmp_path / name).write_text(listed(*member(40, web=present)))
        members = [f"--cluster={name}={tmp_path / name}" for name in REGIONS]
        return "fleet", "plan", "-f", tmp_path / "hub.json", *members, "--prometheus", prometheus.url

    return plan


def test_a_plan_takes_demand_round_trips_and_total_from_prometheus(plan):
    measured = {"latency": {"query": TRIPS, "unit": "Seconds"}, "total": TOTAL}
    clusters = [cluster(name, region=region) for name, region in REGIONS.items()]
    [web] = answer(*plan([following(measured=measured), *clusters]), "--check")["workloads"]
    assert sum(web["clusters"].values()) == 18 and web["clusters"]["a"] in (11, 12)
    assert web["notes"] == ["measured: demand asia 17%, eu 67%, us 17%; round trips of 70 to 70 ms; a total of 18"]


def test_without_data_a_plan_places_what_is_new_with_a_doubt_and_refuses_to_move_what_runs(plan):
    objects = [following(measured={"demand": {"query": "errors"}}), *regional_clusters()]
    new = answer(*plan(objects))
    assert new["workloads"][0]["clusters"] == dict.fromkeys("abc", 4)
    assert [each["code"] for each in new["findings"] if "returns no data" in each["message"]] == ["unread"]
    done = moorage(*plan(objects, present=4))
    assert done.returncode == 2 and "spec.measured.demand: the query returns no data" in done.stderr
