"""A real hub, three members and a real Prometheus."""

import json
import random

import pytest

from tests.cli import command
from tests.support.live_fleet import ON_ONE_WORKER, PLACEMENT, deployment, patiently, policy, wait_for
from tests.support.prometheus import running_prometheus

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]
PLACES = ("eu", "us", "asia")
FOLLOWING = {
    "demand": dict.fromkeys(PLACES, 1),
    "minimize": {"latency": 1},
    "rebalance": {"intervalSeconds": 2},
    "measured": {
        "demand": {"query": "sum by (region) (requests)"},
        "latency": {"query": "round_trip_ms", "unit": "Milliseconds"},
        "total": {"perReplica": 10, "maxReplicas": 20},
        "windowSeconds": 2,
    },
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with running_prometheus(tmp_path_factory.mktemp("prometheus")) as running:
        yield running


def show(prometheus, noise=0, **load):
    chance = random.Random(0)

    def noisy(series, mean):
        return lambda: f"{series} {mean * chance.uniform(1 - noise, 1 + noise)}"

    trips = {(one, other): 2 if one == other else 90 for one in PLACES for other in PLACES}
    prometheus.show(
        *(noisy(f'requests{{region="{place}"}}', each) for place, each in load.items()),
        *(noisy(f'round_trip_ms{{from="{one}",to="{other}"}}', ms) for (one, other), ms in trips.items()),
    )


def fits(shares, **load):
    """A member may carry just under one replica's worth more than its share, so several divisions are the best."""
    total, whole = -(-sum(load.values()) // 10), sum(load.values())
    is_near = all(shares.get(place, 0) + 1 > total * each / whole for place, each in load.items())
    return is_near and sum(shares.values()) == total


def test_shares_follow_a_load_that_moves_and_neither_noise_nor_a_gap_moves_them(prometheus, fleet, app):
    def wait_for_queries(count):
        def asked():
            return fleet.controller.metric("moorage_fleet_queries_total", result="success") or 0

        enough = asked() + count
        patiently(lambda: asked() >= enough, "more queries")

    def follow(**load):
        show(prometheus, **load)
        wait_for(lambda: fits(app.counts("web"), **load) and app.status("web")["reason"], "Settled")

    def versions():
        placement = fleet.hub.get(PLACEMENT, "web-deployment", app.namespace)
        return placement["metadata"]["resourceVersion"], [
            each["metadata"]["generation"] for each in app.copies("web").values()
        ]

    flags = ("--no-leader-elect", f"--prometheus={prometheus.url}", "--prometheus-interval=250ms")
    show(prometheus, eu=78, us=19, asia=19)
    fleet.restart(*flags)
    app.place(deployment("web", 1), **FOLLOWING)
    follow(eu=78, us=19, asia=19)

    before = versions()
    show(prometheus, noise=0.15, eu=78, us=19, asia=19)
    wait_for_queries(50)
    assert versions() == before

    follow(eu=19, us=78, asia=19)
    moved = app.counts("web")
    assert app.events("Rebalanced")

    show(prometheus, eu=500, asia=19)
    fleet.restart(*flags)
    wait_for(lambda: "there is no series with region='us'" in app.status("web")["message"], True)
    wait_for_queries(24)
    assert (app.counts("web"), fleet.controller.metric("moorage_fleet_unmeasured")) == (moved, 1)

    follow(eu=29, us=118, asia=29)


def test_apply_divides_by_the_same_queries(prometheus, fleet, app):
    show(prometheus, eu=19, us=19, asia=78)
    web = deployment("web", 1)
    stdin = command.listed(app.own(web), app.own(policy(web, **FOLLOWING)))
    members = [f"--member={name}={fleet.kubeconfig(name)}" for name in PLACES]
    apply = ("fleet", "apply", "--dry-run", "-f", "-", "-o", "json", *members)
    assert "give --prometheus URL" in command.moorage(*apply, stdin=stdin).stderr
    done = command.moorage(*apply, "--prometheus", prometheus.url, stdin=stdin)
    assert fits(json.loads(done.stdout)["workloads"][0]["clusters"], eu=19, us=19, asia=78)
