"""Claims and work that runs once, with the real StatefulSet controller and garbage collector."""

import pytest

from tests.cli.command import answer, listed, moorage
from tests.support.builders import claim, document, with_spec
from tests.support.fleet_clusters import LONG_RUNNING
from tests.support.live_fleet import ACCOUNT, CLUSTER, ON_ONE_WORKER, POLICY, deployment, job, policy, wait_for
from tests.support.small_fleets import AFRESH, DELETING

pytestmark = ON_ONE_WORKER
SET = "StatefulSet"
IN_EU, IN_US = {"clusters": {"names": ["eu"]}}, {"clusters": {"names": ["us"]}}
HELD = "its claims (data-db-N) hold it in eu"


@pytest.fixture(autouse=True)
def tidy(app):
    yield
    for kind in (SET, "CronJob"):
        app.hub.call("DELETE", app.hub.path(kind, namespace=app.namespace), {"propagationPolicy": "Background"})


def database(replicas=2):
    template = {"metadata": {"name": "data"}, "spec": claim("data", storage_class=None)["spec"]}
    spec = {"volumeClaimTemplates": [template], "podManagementPolicy": "Parallel", **DELETING}
    return with_spec(deployment("db", replicas), **spec) | {"kind": SET}


def billing():
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("billing", 1, {})["spec"]}}
    return document("batch/v1", "CronJob", "billing", spec=spec)


def claims(app):
    """Those in eu that are not on their way out, each with the kinds of its owners."""
    found = (each["metadata"] for each in app.fleet["eu"].list("PersistentVolumeClaim", app.namespace))
    staying = (each for each in found if "deletionTimestamp" not in each)
    return {each["name"]: {owner["kind"] for owner in each.get("ownerReferences", ())} for each in staying}


def run(app, command, *objects):
    """The arguments and the input of `fleet plan` or `fleet apply`, with only a member's rights."""
    members = [*app.fleet.member_flags, f"--member=asia={app.fleet.kubeconfig('asia', *ACCOUNT)}"]
    return ("fleet", command, "-f", "-", *members), listed(*map(app.own, objects))


def predicted(app, command, *objects):
    arguments, stdin = run(app, command, *objects)
    plan = answer(*arguments, *["--dry-run"] * (command == "apply"), stdin=stdin)
    return {each["name"]: each["clusters"] for each in plan["workloads"] + plan["objects"]}


def apply(app, *objects):
    arguments, stdin = run(app, "apply", *objects)
    return moorage(*arguments, "--check", stdin=stdin)


def test_other_names_move_nothing_without_leave_and_with_it_the_claims_stay(app):
    app.place(database(), **IN_EU)
    app.wait_running("db", {"eu": 2}, SET)

    app.patch("db", {"spec": IN_US}, POLICY)
    assert HELD in app.wait_reason("db", "Shortfall", SET)["message"]
    assert app.counts("db", SET) == {"eu": 2}

    app.patch("db", {"spec": AFRESH}, POLICY)
    app.wait_running("db", {"us": 2}, SET)
    # The garbage collector has dealt with them once it has dropped the owner that is gone.
    wait_for(lambda: claims(app), {"data-db-0": {"Namespace"}, "data-db-1": {"Namespace"}})


def test_a_no_execute_taint_moves_nothing(fleet, app):
    app.place(database(), groups=[{"names": ["eu"]}, {"names": ["us"]}])
    app.wait_running("db", {"eu": 2}, SET)
    fleet.hub.patch(CLUSTER, "eu", {"spec": {"taints": [{"key": "closed", "effect": "NoExecute"}]}})
    try:
        status = app.wait_reason("db", "Shortfall", SET)
        assert (status["shares"], app.counts("db", SET)) == ("eu=2", {"eu": 2})
        assert f"eu has the taint closed:NoExecute, but {HELD}" in status["message"]
    finally:
        fleet.hub.patch(CLUSTER, "eu", {"spec": {"taints": None}})
    app.wait_reason("db", "Settled", SET)


@pytest.mark.slow
def test_apply_moves_only_with_leave_and_keeps_the_claims_of_a_scaled_copy(app):
    db, halves = database(), {"weights": {"eu": 1, "us": 1}}
    assert apply(app, db, policy(db, **IN_EU)).returncode == 0
    app.wait_running("db", {"eu": 2}, SET)

    held = apply(app, db, policy(db, **halves))
    assert (held.returncode, HELD in held.stdout, app.counts("db", SET)) == (1, True, {"eu": 2})

    assert apply(app, db, policy(db, **halves, **AFRESH)).returncode == 0
    app.wait_running("db", {"eu": 1, "us": 1}, SET)
    wait_for(lambda: claims(app), {"data-db-0": {SET}, "data-db-1": {"Namespace"}})


@pytest.mark.slow
def test_plan_apply_and_run_agree_on_work_that_has_started(app):
    started = [job("batch", 2, LONG_RUNNING), database(), billing()]
    for each in started:
        app.place(each, weights={"eu": 1})
    app.wait_running("db", {"eu": 2}, SET)
    wait_for(lambda: [list(app.copies("batch", "Job")), list(app.copies("billing", "CronJob"))], [["eu"], ["eu"]])

    hub = [*started, *(policy(each, **IN_US) for each in started)]
    expected = {"batch": {"eu": 2}, "db": {"eu": 2}, "billing": ["eu"]}
    assert predicted(app, "plan", *hub) == predicted(app, "apply", *hub) == expected

    for each in started:
        name, kind = each["metadata"]["name"], each["kind"]
        app.patch(name, {"spec": {"weights": None, **IN_US}}, POLICY)
        assert app.wait_reason(name, "Shortfall", kind)["shares"] == ("eu=1" if kind == "CronJob" else "eu=2")
        assert list(app.copies(name, kind)) == ["eu"]


def test_a_cron_job_runs_in_one_member(app):
    app.place(billing())
    home = app.wait_reason("billing", "Settled", "CronJob")["shares"].removesuffix("=1")
    assert list(app.copies("billing", "CronJob")) == [home]


@pytest.mark.slow
def test_apply_leaves_one_copy_of_a_cron_job_that_was_everywhere(app):
    assert apply(app, billing(), policy(billing(), strategy="Replicate")).stdout.endswith("6 of 6 changes made.\n")
    assert apply(app, billing(), policy(billing())).returncode == 0
    wait_for(lambda: len(app.copies("billing", "CronJob")), 1)
