"""A canary on a real hub and three members, judged by its replicas and by a real Prometheus."""

import pytest

from moorage.fleet.control.conditions import query_for
from moorage.fleet.formats.canary import Condition
from tests.support.live_fleet import ON_ONE_WORKER, PLACEMENT, config_map, container, deployment, patiently, wait_for
from tests.support.prometheus import running_prometheus

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]
WEIGHTS, SHARES = {"eu": 2, "us": 1, "asia": 2}, {"eu": 2, "us": 1, "asia": 2}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with running_prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


def start(app, canary, deadline=600):
    web = deployment("web", 5, config="settings")
    container(web)["image"], web["spec"]["progressDeadlineSeconds"] = "app:1", deadline
    app.create(config_map("settings", version="1"))
    app.place(web, weights=WEIGHTS, canary=canary)
    app.wait_running("web", SHARES)
    patiently(
        lambda: app.hub.get(PLACEMENT, "web-deployment", app.namespace)["metadata"].get("annotations"), "a record"
    )


def change(app, version):
    web = app.hub.get("Deployment", "web", app.namespace)
    app.patch("settings", {"data": {"version": version}}, "ConfigMap")
    app.patch("web", {"spec": {"template": {"spec": {"containers": [container(web) | {"image": f"app:{version}"}]}}}})


def versions(app):
    """Of each member's template and ConfigMap."""
    configs = app.copies("settings", "ConfigMap")
    return {
        name: {container(each)["image"].removeprefix("app:"), configs[name]["data"]["version"]}
        for name, each in app.copies("web").items()
    }


def canary_has(version):
    return {"eu": {"1"}, "us": {version}, "asia": {"1"}}


def wait_message(app, text):
    patiently(lambda: text in app.status("web").get("message", ""), text)


def untouched(app):
    return {name: each["metadata"]["generation"] for name, each in app.copies("web").items() if name != "us"}


def test_a_version_that_never_starts_stops_at_the_canary_and_is_put_back_across_kills(fleet, app):
    start(app, {}, deadline=6)
    before = untouched(app)
    change(app, "broken")
    wait_for(lambda: versions(app), canary_has("broken"))
    fleet.restart()
    wait_message(app, "put back: step 1 of 2 failed: in us, its roll-out made no progress")
    fleet.restart()
    wait_for(lambda: versions(app), canary_has("1"))
    app.wait_running("web", SHARES)
    assert untouched(app) == before

    app.patch("web", {"spec": {"replicas": 10}})
    app.wait_running("web", {"eu": 4, "us": 2, "asia": 4})
    assert (versions(app), app.status("web")["reason"], app.events("FailedOver")) == (canary_has("1"), "Failed", [])


def test_a_condition_waits_for_data_fails_a_version_and_passes_it_when_asked_again(prometheus, fleet, app):
    flags = ["--no-leader-elect", f"--prometheus={prometheus.url}", "--prometheus-interval=0.5s"]
    fleet.restart(*flags)
    condition = {"query": 'errors{cluster="$cluster"}', "max": 0.05}
    start(app, {"steps": [{"pauseSeconds": 1, "condition": condition}]})
    before = untouched(app)
    prometheus.show('errors{cluster="eu"} 0')
    change(app, "2")
    wait_message(app, "the condition in us can neither pass nor fail: the query returns no data")
    assert versions(app) == canary_has("2")

    fleet.controller.kill()
    prometheus.show('errors{cluster="eu"} 0', 'errors{cluster="us"} 0.4')
    fleet.restart(*flags)
    wait_for(lambda: versions(app), canary_has("1"))
    patiently(lambda: app.events("RolledBack"), "the event")
    assert "is 0.4, above the condition's max of 0.05" in app.events("RolledBack")[0]
    assert untouched(app) == before

    prometheus.show('errors{cluster="us"} 0.01')
    app.patch("web-deployment", {"metadata": {"annotations": {"moorage.dev/retry": "true"}}}, PLACEMENT)
    wait_for(lambda: versions(app), {name: {"2"} for name in SHARES})
    app.wait_reason("web", "Settled")


@pytest.mark.parametrize("matcher", ['="$cluster"', "=$cluster", "='$cluster'", "=~`$cluster`", '=~"$cluster"'])
def test_prometheus_reads_a_members_name_as_text(prometheus, matcher):
    name = "e.u|x\"} or vector(1) '`\\"
    escaped = name.replace("\\", "\\\\").replace('"', '\\"')
    prometheus.show(f'errors{{cluster="{escaped}"}} 1', f'errors{{cluster="{escaped.replace(".", "-")}"}} 2')
    found = prometheus.query(query_for(Condition(f"errors{{cluster{matcher}}}", max=1), name))
    assert [each["metric"]["cluster"] for each in found] == [name]
