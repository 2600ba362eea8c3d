import json
import random
import zlib
from base64 import b64decode, b64encode

import pytest

from moorage.api.errors import InputError
from moorage.fleet.control.conditions import query_for
from moorage.fleet.control.events import Failed
from moorage.fleet.control.writes import HUB
from moorage.fleet.formats.canary import Condition
from tests.fleet.control.simulation import GRACE, Fleet
from tests.fleet.control.trials import DEADLINE, ERRORS, ErrorRates, image_of, settings, web
from tests.support.builders import service, with_spec
from tests.support.fleet_output import override, secret
from tests.support.small_fleets import cluster, decide, policy

WEIGHTS = {"a": 2, "b": 1, "c": 2}
PAUSED = {"steps": [{"pauseSeconds": 30}]}
JUDGED = {"steps": [{"pauseSeconds": 4, "condition": ERRORS}]}
IMAGE = "/spec/template/spec/containers/0/image"


def running(canary=PAUSED, *objects, **spec):
    """Version 1, in shares of 4, 2 and 4. So b is the canary."""
    made = policy(**{"weights": WEIGHTS, "canary": canary} | spec)
    fleet = Fleet(web("1"), settings("1"), made, *(cluster(each, region=each) for each in "abc"), *objects)
    fleet.errors = ErrorRates(fleet)
    return fleet.run(6)


def images(fleet):
    return " ".join(image_of(each.get("web")) or "-" for each in fleet.members.values())


def configs(fleet):
    return " ".join(each.get("settings", "ConfigMap")["data"]["version"] for each in fleet.members.values())


def history(fleet, seconds, read=images):
    return list(dict.fromkeys(read(fleet.run(0.5)) for _ in range(2 * seconds)))


def put_back(*objects, **spec):
    fleet = running(PAUSED, *objects, **spec)
    fleet.put(web("broken"))
    assert history(fleet, DEADLINE + 5) == ["1 1 1", "1 broken 1"]
    assert images(fleet) == "1 1 1"
    return fleet


def marks(fleet):
    return fleet.hub.get("web-deployment", "Placement")["metadata"].get("annotations", {})


def test_a_good_version_goes_to_the_canary_and_after_its_pause_to_the_rest():
    fleet = running()
    fleet.put(web("2"))
    assert history(fleet, 30) == ["1 1 1", "1 2 1"]
    assert fleet.status()["message"] == "step 1 of 2: it pauses for 30 s in b"
    assert history(fleet, 12) == ["1 2 1", "2 2 2"]
    assert (fleet.status()["reason"], "moorage.dev/rollout" in marks(fleet)) == ("Settled", False)
    assert [each.reason for each in fleet.notes if "Roll" in each.reason] == [*["RollingOut"] * 3, "RolledOut"]


def test_the_rest_may_follow_one_at_a_time_and_the_canary_may_be_named():
    fleet = running({"cluster": "c"}, rollout="OneAtATime")
    fleet.put(web("2"))
    assert history(fleet, 20) == ["1 1 1", "1 1 2", "2 1 2", "2 2 2"]


def test_a_bad_version_is_put_back_and_tried_again_only_when_asked():
    fleet = put_back()
    assert fleet.status()["reason"] == "Failed"
    assert "put back: step 1 of 2 failed: in b, its roll-out made no progress" in fleet.status()["message"]
    fleet.restart()
    assert (history(fleet, 30), fleet.replicas()) == (["1 1 1"], {"a": 4, "b": 2, "c": 4})
    fleet.hub.edit("web-deployment", {"metadata": {"annotations": {"moorage.dev/retry": "true"}}}, "Placement")
    assert history(fleet, DEADLINE + 5) == ["1 1 1", "1 broken 1"]
    assert history(fleet, 10) == ["1 1 1"]
    fleet.put(web("2"))
    assert history(fleet, 45) == ["1 1 1", "1 2 1", "2 2 2"]
    assert "FailedOver" not in [each.reason for each in fleet.notes]


def test_replicas_that_fail_during_the_pause_fail_the_step_and_nothing_fails_over():
    fleet = running()
    fleet.put(web("2"))
    fleet.run(5)["b"].healthy["web"] = 0
    assert (images(fleet.run(GRACE + 4)), fleet.status()["shares"]) == ("1 1 1", "a=4 b=2 c=4")
    assert "2 of 2 replicas have not been ready" in fleet.status()["message"]


def test_a_restart_does_not_begin_the_pause_again():
    fleet = running()
    fleet.put(web("2"))
    fleet.run(25).restart()
    assert history(fleet, 14) == ["1 2 1", "2 2 2"]


@pytest.mark.parametrize("start", [put_back, running], ids=["after it was put back", "during the roll-out"])
def test_more_replicas_and_new_members_get_the_good_version(start):
    fleet = start(weights={"a": 2, "b": 1}) if start is running else put_back()
    fleet.put(web("broken" if start is put_back else "2", 20), policy(weights={"a": 2, "b": 1}, canary=PAUSED))
    assert fleet.run(8).replicas() == {"a": 13, "b": 7}
    fleet.restart()
    fleet.put(policy(weights=WEIGHTS, canary=PAUSED))
    assert fleet.run(8).replicas() == {"a": 8, "b": 4, "c": 8}
    assert images(fleet) == ("1 1 1" if start is put_back else "1 2 1")


def test_a_version_that_fits_nowhere_does_not_stand_in_the_way_of_a_failover():
    fleet = running()
    fleet.put(web("broken", cpu="100"))
    fleet.run(3).cut("a")
    assert fleet.run(GRACE + 4).status()["shares"] == "b=3 c=7"
    assert images(fleet.run(DEADLINE + 2)) == "1 1 1"


def test_a_new_template_starts_the_steps_again_and_the_good_one_goes_back_at_once():
    fleet = running()
    fleet.put(web("2"))
    fleet.run(25).put(web("3"))
    assert history(fleet, 25) == ["1 2 1", "1 3 1"]
    fleet.put(web("1"))
    assert (images(fleet.run(3)), fleet.run(2).status()["reason"]) == ("1 1 1", "Settled")


def test_a_first_deployment_has_no_steps_and_nothing_to_put_back():
    fleet = Fleet(web("broken"), policy(weights=WEIGHTS, canary={})).run(3)
    assert images(fleet) == "broken broken broken"
    fleet.put(web("broken too"))
    assert images(fleet.run(DEADLINE + 5)) == "broken broken too broken"
    assert "no earlier one is on record" in fleet.status()["message"]
    fleet.put(web("1"))
    assert history(fleet, 15)[1:] == ["broken 1 broken", "1 1 1"]


def test_what_changes_while_nothing_runs_starts_as_it_is():
    fleet = running()
    fleet.put(web("1", 0))
    fleet.run(5).put(web("2", 0))
    fleet.run(2).put(web("2"))
    assert history(fleet, 5) == ["- - -", "2 2 2"]


def test_what_changes_while_every_replica_is_lost_still_goes_in_steps():
    fleet = running(weights={"a": 1})
    fleet.cut("a")
    fleet.run(GRACE + 3).put(web("2"))
    fleet.run(2).put(policy(weights={"b": 1, "c": 2}, canary=PAUSED))
    assert images(fleet.run(10)) == "1 2 1"


def test_when_the_canary_is_lost_the_steps_start_again_in_another_member():
    fleet = running()
    fleet.put(web("2"))
    fleet.run(25).cut("b")
    assert history(fleet, GRACE + 25) == ["1 2 1", "2 2 1"]
    assert images(fleet.run(15)) == "2 2 2"


def test_overrides_are_tried_and_put_back_by_member():
    def tagged(value):
        return override("c", "Deployment", ("replace", IMAGE, value))

    fleet = running(PAUSED, tagged("own"))
    fleet.put(tagged("broken"))
    assert history(fleet, DEADLINE + 5) == ["1 1 own", "1 1 broken"]
    fleet.restart()
    assert history(fleet, 10) == ["1 1 own"]


def test_a_member_that_joins_after_a_bad_override_does_not_get_it():
    fleet = Fleet(web("1"), policy(strategy="Replicate", canary={}))
    fleet.flagged.remove("c")
    fleet.restart()
    everywhere = override("a", "Deployment", ("replace", IMAGE, "broken"))
    del everywhere["spec"]["overrideRules"][0]["targetCluster"]
    fleet.run(6).put(everywhere)
    fleet.run(DEADLINE + 5).put(cluster("c"))
    assert history(fleet, 10) == ["1 1 -", "1 1 1"]


def test_a_config_map_goes_and_comes_back_with_its_template():
    fleet = running()
    fleet.put(settings("2"))
    fleet.run(1).put(web("broken"))
    fleet.run(DEADLINE + 6)
    written = {each.cluster for each in fleet.written if each.body.get("data") == {"version": "2"}}
    assert (written, configs(fleet)) == ({"b"}, "1 1 1")


def test_a_config_map_too_large_to_record_is_left_out_and_the_template_is_still_put_back():
    fleet = running({})
    fleet.put(settings(random.Random(0).randbytes(300_000).hex()))
    assert fleet.run(12).status()["reason"] == "Settled"
    assert [each.reason for each in fleet.notes].count("RolledOut") == 1
    fleet.put(web("broken"))
    assert history(fleet, DEADLINE + 5) == ["1 1 1", "1 broken 1"]
    assert images(fleet) == "1 1 1"


def test_a_workload_that_shares_a_config_map_does_not_take_it_past_the_canary():
    fleet = running(PAUSED, web("1", name="worker"), policy("worker", weights=WEIGHTS))
    fleet.put(settings("2"))
    assert history(fleet, 45, configs) == ["1 1 1", "1 2 1", "2 2 2"]


def test_what_the_good_version_names_stays_and_no_secret_is_recorded():
    def using(image, name):
        return web(image, imagePullSecrets=[{"name": name}])

    patch = override("a", "Secret", ("add", "/data/more", "c2VjcmV0"), api_version="v1")
    fleet = Fleet(using("1", "old"), secret("old"), patch, policy(weights=WEIGHTS, canary={})).run(6)
    fleet.put(secret("new"), using("broken", "new"))
    fleet.hub.delete("old", "Secret")
    assert fleet.run(DEADLINE + 8).having("old", "Secret") == set("abc")
    assert (images(fleet), fleet.having("new", "Secret")) == ("1 1 1", set())
    recorded = zlib.decompress(b64decode(marks(fleet)["moorage.dev/last-good"])).decode()
    assert '"old"' in recorded and "aHVudGVyMg" not in recorded and "c2VjcmV0" not in recorded


def test_a_record_that_names_other_objects_is_not_believed():
    fleet = put_back()
    good = json.loads(zlib.decompress(b64decode(marks(fleet)["moorage.dev/last-good"])))
    for body in good["bodies"].values():
        body["metadata"] |= {"namespace": "kube-system"} if body["kind"] == "ConfigMap" else {}
    forged = {"moorage.dev/last-good": b64encode(zlib.compress(json.dumps(good).encode())).decode()}
    fleet.kill()
    fleet.hub.edit("web-deployment", {"metadata": {"annotations": forged}}, "Placement")
    fleet.restart()
    assert history(fleet, 10) == ["1 1 1"]
    assert {each.ref.namespace for each in fleet.written if each.cluster != HUB} == {"default"}


def test_a_member_that_refuses_the_template_fails_the_step(monkeypatch):
    fleet = running()
    perform = fleet._perform

    def refusing(link, write):
        is_refused = write.ref.kind == "Deployment" and image_of(write.body) == "2"
        return Failed(write, "denied by a webhook") if is_refused else perform(link, write)

    monkeypatch.setattr(fleet, "_perform", refusing)
    fleet.put(web("2", 20))
    assert fleet.run(DEADLINE + 8).replicas() == {"a": 8, "b": 4, "c": 8}
    assert "b refuses Deployment default/web: denied by a webhook" in fleet.status()["message"]


@pytest.mark.parametrize(
    ("rate", "outcome", "message"),
    [
        (0.01, "2 2 2", ""),
        (0.5, "1 1 1", "in b, the result is 0.5, above the condition's max of 0.05"),
        (None, "1 2 1", "the condition in b can neither pass nor fail: the query returns no data"),
        (float("nan"), "1 2 1", "can neither pass nor fail: the result is NaN"),
    ],
)
def test_a_condition_passes_fails_or_waits(rate, outcome, message):
    fleet = running(JUDGED)
    fleet.errors.by_image["2"] = rate
    fleet.put(web("2"))
    assert images(fleet.run(25)) == outcome
    assert message in fleet.status()["message"]


def test_stale_data_decides_nothing():
    fleet = running(JUDGED)
    fleet.errors.by_image["2"], fleet.errors.age = 0.5, 1000
    fleet.put(web("2"))
    assert (images(fleet.run(DEADLINE + 10)), "is stale" in fleet.status()["message"]) == ("1 2 1", True)


def test_a_failure_in_the_rest_puts_every_member_back():
    fleet = running({"rest": {"condition": ERRORS}})
    fleet.errors.by_image["2"] = 0.5
    fleet.put(web("2"))
    assert history(fleet, 20) == ["1 1 1", "1 2 1", "2 2 2"]
    assert (images(fleet), "step 2 of 2 failed" in fleet.status()["message"]) == ("1 1 1", True)


@pytest.mark.parametrize(
    ("query", "filled"),
    [
        ('up{c="$cluster"}', r'up{c="e.u\U00000022\U0000007d"}'),
        ("up{c=$cluster} # $cluster", r'up{c="e.u\U00000022\U0000007d"} # $cluster'),
        ("up{c=`\\$cluster`, d='$clusters'}", "up{c=\"\\U0000005ce.u\\U00000022\\U0000007d\", d='$clusters'}"),
        ('up{c=~"$cluster-.*"}', r'up{c=~"e\U0000005c.u\U0000005c\U00000022\U0000005c\U0000007d-.*"}'),
    ],
)
def test_a_members_name_stays_text_in_a_query(query, filled):
    assert query_for(Condition(query, max=1), 'e.u"}') == filled


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"canary": {"steps": [{"traffic": 0.1}]}}, "canary.steps.traffic needs a mesh"),
        ({"canary": {"steps": [{"traffic": 0.1}]}, "mesh": "Cilium"}, "Cilium cannot weigh"),
        ({"canary": {"steps": [{"condition": {"query": "up"}}]}}, "a condition needs min or max"),
        ({"canary": {"steps": []}}, "canary.steps"),
    ],
)
def test_steps_that_cannot_be_taken_are_refused(spec, complaint):
    with pytest.raises(InputError, match=complaint):
        decide(2, {"a": 4}, spec)


def weights_in(fleet, member):
    (route,) = (body for ref, body in fleet[member].objects.items() if ref.kind == "VirtualService")
    backends = route["spec"]["http"][0]["route"]
    total = sum(each.get("weight", 0) for each in backends)
    return {each["destination"]["subset"][-1]: round(each["weight"] / total, 2) for each in backends if total}


def with_traffic(*objects):
    fleet = running({"steps": [{"traffic": each, "pauseSeconds": 6} for each in (0.04, 0.5)]}, *objects, mesh="Istio")
    fleet.put(web("2"))
    return fleet


def test_the_canary_gets_its_traffic_but_no_more_than_its_replicas_can_carry():
    fleet = with_traffic(with_spec(service("web", {"app": "web"}), ports=[{"name": "http", "port": 80}]))
    assert weights_in(fleet.run(6), "a") == {"a": 0.48, "b": 0.04, "c": 0.48}
    assert weights_in(fleet.run(8), "c") == {"a": 0.4, "b": 0.2, "c": 0.4}
    assert "b gets 20% of the traffic, which is all that its ready replicas can carry" in fleet.status()["message"]
    assert (images(fleet.run(20)), weights_in(fleet, "a")) == ("2 2 2", {})


def test_a_step_does_not_pass_without_the_traffic_that_it_asks_for():
    fleet = with_traffic().run(25)
    assert (images(fleet), "no Service selects its pods" in fleet.status()["message"]) == ("1 2 1", True)


def test_a_canary_whose_nodes_die_is_failed_over_and_the_version_is_not_blamed():
    fleet = running()
    fleet.put(web("2"))
    fleet.run(5)["b"].kill_nodes()
    assert images(fleet.run(GRACE + 45)) == "2 - 2"
    assert "RolledBack" not in [each.reason for each in fleet.notes]
