from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.planning.results import Plan, Summary
from moorage.report.plan import plan_report
from moorage.simulation.results import PlannedPod


def shown(*pods, wide=False):
    placed = sum(pod.node is not None for pod in pods)
    summary = Summary(placed, len(pods) - placed, sum(len(pod.victims) for pod in pods), nodes=3)
    return [line.visible() for line in plan_report(Plan(summary, list(pods), []), wide=wide)]


def words(lines):
    return [" ".join(line.split()) for line in lines]


def test_workloads_come_first_then_evictions_then_reasons():
    assert shown(
        PlannedPod("shop", "web-1", "n1", workload="Deployment/web", victims=["batch/old"]),
        PlannedPod("shop", "web-2", "n1", workload="Deployment/web"),
        PlannedPod("shop", "web-3", message="No room.", workload="Deployment/web"),
        PlannedPod("shop", "debug", message="No room."),
    ) == [
        "NAMESPACE  WORKLOAD        PLACED  PENDING  NODES",
        "shop       Deployment/web       2        1  n1 (2)",
        "shop       Pod/debug            0        1  -",
        "",
        "Evicted",
        "  batch/old, to make room for shop/web-1 on n1",
        "",
        "Pending",
        "  shop/web-3, shop/debug",
        "    No room.",
        "",
        "2 pods placed, 2 pending, 1 evicted, in a cluster of 3 nodes.",
    ]


def test_an_empty_plan_says_so():
    assert shown() == ["Nothing to plan: no pod needs a node (3 nodes)."]


def test_many_bare_pods_share_a_row_and_many_nodes_are_counted():
    lines = shown(*(PlannedPod("a", f"p{index}", f"node-{index}") for index in range(2000)), PlannedPod("b", "p", "n"))

    assert words(lines[1:3]) == ["a (bare pods) 2,000 0 2,000 nodes", "b Pod/p 1 0 n"]


def test_a_cut_table_keeps_the_workloads_with_pending_pods():
    placed = [PlannedPod("a", f"p{index}", "n1", workload=f"Job/j{index}") for index in range(3000)]

    lines = words(shown(*placed, PlannedPod("z", "last", message="No room.", workload="Job/last")))

    assert "z Job/last 0 1 -" in lines
    assert "... and 2,961 more workloads (-o wide shows all)" in lines


def test_every_list_is_cut_unless_wide():
    pods = [PlannedPod("a", f"p{index}", message=f"Reason {index}.") for index in range(500)]
    pods += [PlannedPod("a", f"q{index}", "n1", victims=[f"a/victim{index}"]) for index in range(500)]

    wide = "\n".join(shown(*pods, wide=True))

    assert len(shown(*pods)) < 50
    assert all(f"Reason {index}." in wide and f"a/victim{index}," in wide for index in range(500))


def test_pods_that_were_already_pending_are_marked_and_come_last():
    old = [PlannedPod("a", f"old{index}", message="No room.", already_pending=True) for index in range(5)]

    lines = shown(*old, PlannedPod("a", "new", message="No room."))

    assert lines.index("  a/new") < lines.index("  a/old0, a/old1, a/old2 and 2 more (already pending)")


def test_a_long_name_is_never_cut():
    assert f"a {'x' * 253} <none> n1" in words(shown(PlannedPod("a", "x" * 253, "n1"), wide=True))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(), st.booleans())
def test_any_text_is_printable_and_adds_no_line(text, wide):
    def report(name):
        return shown(PlannedPod(name, name, name, victims=[name]), PlannedPod(name, name, message=name), wide=wide)

    lines = report(f"x{text}")

    assert all(line.isprintable() for line in lines)
    assert len(lines) == len(report("x"))
