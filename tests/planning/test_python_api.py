"""The public names, and the promises of `load`, `plan` and `explain`."""

import copy
import json

import pytest

import moorage
from tests.support.builders import deployment, node, pod, running, workload
from tests.support.questions import explained


def test_the_public_names():
    questions = {
        "queue_tree",
        "QueueTree",
        "load",
        "plan",
        "explain",
        "replay",
        "Input",
        "Plan",
        "Explanation",
        "InputError",
        "with_network_topology",
        "play_trace",
        "Playback",
    }
    plugins = {"Plugin", "PodView", "Nodes", "ApiClient", "Rejection", "Refusal", "Room", "Wait", "Eviction", "SKIP"}
    assert set(moorage.__all__) == questions | plugins
    assert all(hasattr(moorage, name) for name in moorage.__all__)
    assert not hasattr(moorage, "World")


def test_questions_change_neither_the_input_nor_the_objects():
    objects = [node("a", cpu=2), running("old", "a", cpu=2), workload("StatefulSet", "db", replicas=3, cpu=1)]
    objects.append(pod("p", cpu=1, priorityClassName="system-cluster-critical"))
    before, source = copy.deepcopy(objects), moorage.load(objects=objects)
    explanation, plan = moorage.explain(source), moorage.plan(source)
    assert (plan.summary.placed, plan.summary.pending, plan.summary.evicted) == (2, 2, 1)
    assert (moorage.explain(source), moorage.plan(source), objects) == (explanation, plan, before)


def test_objects_are_laid_over_files(tmp_path):
    (path := tmp_path / "cluster.json").write_text(json.dumps([node("a"), deployment("web", replicas=1)]))
    source = moorage.load(path, objects=[deployment("web", replicas=3)])
    assert moorage.plan(source).summary.placed == 3


def test_explain_judges_each_pod_alone():
    source = moorage.load(objects=[node("a", cpu=1), pod("p", cpu=1), pod("q", cpu=1)])
    assert [each.node for each in moorage.explain(source).pods] == ["a", "a"]


def test_a_running_pod_is_explained_as_if_it_were_new():
    answer = explained([node("a", cpu=1), running("p", "a", cpu=1)])
    assert answer.node == "a"
    assert "already runs on a" in answer.notes[0]


def test_an_unknown_pod_is_an_input_error_that_offers_others():
    with pytest.raises(
        moorage.InputError, match=r"no pod or workload we in the input\. Pending pods include default/web-0"
    ):
        explained([node("a"), workload("StatefulSet", "web", replicas=1)], "we")


def test_a_long_plan_reports_progress():
    reports = []
    source = moorage.load(objects=[node("a"), deployment("web", replicas=1100)])
    moorage.plan(source, progress=lambda decided, total: reports.append((decided, total)))
    assert reports
    assert all(0 < decided <= total == 1100 for decided, total in reports)
