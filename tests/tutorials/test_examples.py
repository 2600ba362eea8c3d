"""Each command in a `console` block of the manual prints what the page shows."""

import re
import shlex

import pytest

from tests.cli.command import moorage
from tests.support.tutorials import ROOT, matches

EXAMPLES = {
    f"{page.name}: {command}": (command, shown)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    for command, shown in re.findall(r"^\$ moorage (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
}


@pytest.mark.parametrize(("command", "shown"), EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_prints_what_it_shows(command, shown):
    done = moorage(*shlex.split(command), cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert matches(shown, done.stdout), done.stdout
