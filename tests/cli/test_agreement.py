"""What one command means by a flag, all do."""

from collections import defaultdict

import pytest

from moorage import InputError
from tests.cli.command import deployment, listed, moorage, node
from tests.public.surface import commands, shown
from tests.support.builders import pod


def test_a_flag_takes_the_same_kind_of_value_everywhere():
    forms = defaultdict(set)
    for parser in commands().values():
        for action in shown(parser._actions):
            for flag in action.option_strings:
                forms[flag].add((tuple(action.option_strings), action.metavar))

    # `capacity --check` may be given a number, and `fleet plan --lose` loses clusters.
    assert {flag for flag, each in forms.items() if len(each) > 1} == {"--check", "--lose"}


@pytest.mark.parametrize("command", commands())
def test_every_argument_has_help(command):
    parser = commands()[command]

    assert [action.dest for action in shown(parser._actions) if not action.help] == []
    assert parser.format_help().startswith(f"usage: moorage {command}")


@pytest.mark.parametrize("command", ["plan", "capacity deploy/web", "resilience", "compare"])
def test_an_unplanned_workload_fails_every_check(command):
    web = deployment("web", 1)
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": web["spec"]["template"]}}}
    nightly = {"apiVersion": "example.com/v1", "kind": "Timer", "metadata": {"name": "nightly"}, "spec": spec}
    arguments, fine = [*command.split(), "-f", "-", "--check"], [node("a"), node("b"), web]

    failed = moorage(*arguments, stdin=listed(*fine, nightly))

    assert moorage(*arguments, stdin=listed(*fine)).returncode == 0
    assert failed.returncode == 1
    assert "nightly" in failed.stderr


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5", 1.5), ("2m", 120), ("1m30s", 90), ("500ms", 0.5)])
def test_a_duration_may_be_written_as_for_leader_election(text, seconds):
    assert commands()["fleet run"].parse_args(["--failover-after", text]).failover_after == seconds


@pytest.mark.parametrize("text", ["-1s", "1.2.3", "1d", ""])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(InputError, match="expected a duration such as"):
        commands()["fleet apply"].parse_args([f"--timeout={text}"])


@pytest.mark.parametrize("command", ["explain", "capacity"])
@pytest.mark.parametrize("target", ["x", "po/x", "Pod/x", "pods/job/x"])
def test_a_pod_is_named_in_the_same_ways_everywhere(command, target):
    objects = listed(node("a"), pod("x", namespace="job"))
    done = moorage(command, target, "-f", "-", stdin=objects)

    assert (done.returncode, done.stderr) == (0, "")
    assert "job/x" in done.stdout


def test_a_node_is_named_in_the_same_ways_everywhere():
    done = moorage("plan", "--drain=node/a", "--add-nodes=node/a=1", "-f", "-", stdin=listed(node("a")))

    assert "Drained: a." in done.stdout
    assert "2 nodes, of which 1 added" in done.stdout


@pytest.mark.parametrize("command", ["fleet run", "sandbox"])
def test_a_grace_period_of_nothing_is_refused(command):
    done = moorage(*command.split(), "--failover-after", "0s")

    assert done.returncode == 2
    assert "--failover-after: expected a duration above 0; got '0s'" in done.stderr
