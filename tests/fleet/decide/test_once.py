"""`fleet plan` gives no piece of work to two members, and keeps what it cannot see into where it is."""

import pytest

from tests.fleet.decide.test_data import site, volumes
from tests.support.builders import claim, document, pod_spec, with_metadata, with_spec
from tests.support.fleet_output import written
from tests.support.small_fleets import AFRESH, app, batch_job, cron_job, fleet_plan, policy_for

EMPTY = {"eu": site(), "us": site()}
EVENLY = {"weights": {"eu": 1, "us": 1}}
POSTGRES = document("postgresql.cnpg.io/v1", "Cluster", "pg", "default", spec={"instances": 3})


def only(obj, name, **spec):
    return policy_for(obj, strategy="Replicate", clusters={"names": [name]}, **spec)


@pytest.mark.parametrize("alpha", [0.5, 1])
@pytest.mark.parametrize(
    ("obj", "pods"),
    [(batch_job(1, 1), 1), (batch_job(4, 4), 4), (document("v1", "Pod", "p", "default", spec=pod_spec("1")), 1)],
)
def test_hybrid_adds_no_work(obj, pods, alpha):
    [planned] = fleet_plan([obj, policy_for(obj, strategy="Hybrid", alpha=alpha)], EMPTY).workloads
    assert sum(planned.clusters.values()) == pods


@pytest.mark.parametrize(("present", "shares"), [([], [4]), ([batch_job(2, 2)], [2, 2])])
def test_an_indexed_job_is_whole_unless_it_has_started_in_parts(present, shares):
    job = with_spec(batch_job(4, 4), completionMode="Indexed")
    [planned] = fleet_plan([job, policy_for(job, **EVENLY)], dict.fromkeys(EMPTY, site(*present))).workloads
    assert (list(planned.clusters.values()), planned.message) == (shares, None)


@pytest.mark.parametrize("has_volume", [True, False])
def test_a_new_cron_job_goes_to_its_claim(has_volume):
    backup, web = cron_job(), app(1, claims=["files"])
    backup["spec"]["jobTemplate"]["spec"]["template"]["spec"]["volumes"] = web["spec"]["template"]["spec"]["volumes"]
    users = [] if has_volume else [web, policy_for(web, weights={"eu": 1})]
    members = {"eu": site(*volumes("files") * has_volume), "us": site(cores=90)}
    assert fleet_plan([backup, claim("files"), policy_for(backup), *users], members).objects[0].clusters == ["eu"]


@pytest.mark.parametrize(
    "spec", [{"numberOfInstances": 2}, {"nodeSets": []}, {"runStrategy": "Always"}, {"storage": {}}]
)
def test_databases_and_machines_are_not_copied_under_divide(spec):
    obj = document("example.com/v1", "Thing", "it", "default", spec=spec)
    assert fleet_plan([obj, policy_for(obj)], EMPTY).objects[0].clusters == []


@pytest.mark.parametrize(("leave", "home"), [({}, "eu"), (AFRESH, "us")])
def test_an_operators_object_moves_only_with_leave(leave, home):
    members = {"eu": site(with_metadata(POSTGRES, uid="pg")), "us": site()}
    anywhere = policy_for(POSTGRES, strategy="Replicate", spread=[{"maxGroups": 1}], **leave)
    for policy, lose in ((only(POSTGRES, "us", **leave), []), (anywhere, ["eu"])):
        plan = fleet_plan([POSTGRES, policy], members, lose=lose)
        assert (plan.objects[0].clusters, bool(plan.objects[0].message)) == ([home], not leave)


@pytest.mark.parametrize(("obj", "spec"), [(POSTGRES, {"strategy": "Replicate"}), (cron_job(), {})])
def test_a_folder_shows_what_a_dump_leaves_out(tmp_path, obj, spec):
    first = written(tmp_path, [obj, policy_for(obj, clusters={"names": ["eu"]}, **spec)])
    assert written(tmp_path, [obj, policy_for(obj, clusters={"names": ["us"]}, **spec)]) == first
