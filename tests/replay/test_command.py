import json

import pytest

from tests.cli.command import answer, listed, moorage
from tests.support.gang_builders import racks
from tests.support.tutorials import ROOT, run_tutorial

EXAMPLE = ROOT / "examples" / "replay"


@pytest.mark.cluster
def test_the_manual_does_what_it_shows():
    run_tutorial(ROOT / "docs/reference/replay.md")


def test_one_preset_is_one_run_and_the_trace_may_be_piped():
    played = answer("replay", "-f", EXAMPLE, "--trace", "-", "--preset", "batch", stdin="name,submit,duration\na,30,60")

    ((name, (job,)),) = [(run["name"], run["jobs"]) for run in played["runs"]]
    assert (name, job["name"], job["submit"]) == ("batch", "a", 30)
    assert json.dumps([job["attempts"][0][key] for key in ("start", "end")]) == "[30, 90]"


def test_names_reach_the_terminal_as_text(tmp_path):
    (tmp_path / "jobs.csv").write_text("name,submit,duration,gpus,queue\n\x1b[2J,0,1,99,\x1b[1m")

    done = moorage("replay", "-f", "-", "--trace", tmp_path / "jobs.csv", stdin=listed(*racks({"a/r": 1})))

    assert (done.returncode, "\x1b" in done.stdout) == (0, False)
    assert "1 job could not run\n  \\x1b[2J\n" in done.stdout
