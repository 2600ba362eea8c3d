"""Storage in the controller's decisions, and in a Cluster's status."""

from tests.fleet.control.simulation import Fleet
from tests.fleet.decide.test_room import cluster, policy
from tests.fleet.decide.test_storage import TRACKED, WAITING, database, report
from tests.support.builders import node


def test_a_burst_of_workloads_does_not_overbook_a_report_or_a_stated_figure():
    fleet = Fleet(
        cluster("a"), cluster("b", storage={"fast": "25Gi"}), policy(groups=[{"names": [each]} for each in "abc"])
    )
    for each in (node("n", "40", zone="x"), TRACKED, report("x", "35Gi")):
        fleet["a"].put(each)
    for name in "abc":
        fleet[name].put(WAITING)
    fleet.run(5)

    for name in ("one", "two", "three"):
        fleet.put(database(name=name, replicas=2))
    fleet.run(1)

    shares = [fleet.status(name, "StatefulSet")["shares"] for name in ("one", "two", "three")]
    assert shares == ["a=2", "a=1 b=1", "b=1 c=1"]


def test_a_shortfall_ends_when_the_stated_figure_is_raised():
    fleet = Fleet(
        cluster("a", storage={"standard": "5Gi"}), database(replicas=2, kind="standard"), policy(), cores={"a": 9}
    )
    assert fleet.run(8).status("db", "StatefulSet")["reason"] == "Shortfall"

    fleet.hub.edit("a", {"spec": {"storage": {"standard": "20Gi"}}}, "Cluster")
    assert fleet.run(8).replicas("db", "StatefulSet") == {"a": 2}


def test_the_status_follows_the_stated_figure():
    fleet = Fleet(cluster("a")).run(8)
    assert fleet.hub.get("a", "Cluster")["status"]["resources"]["storage/standard"]["free"] == "unknown"

    fleet.hub.edit("a", {"spec": {"storage": {"standard": "1Ti"}}}, "Cluster")
    shown = fleet.run(4).hub.get("a", "Cluster")["status"]["resources"]["storage/standard"]
    assert shown == {"total": "1024Gi", "used": "0Gi", "free": "1024Gi"}
