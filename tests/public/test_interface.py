"""docs/interface.md lists all that is public, and nothing else. A failure here is a change to the promise it makes."""

import ast
import json
import re

import msgspec
import pytest

import moorage
from moorage.cli.output import ExitStatus
from tests.cli.command import answer
from tests.public.surface import ANSWERS, BLOCKS, PAGE, block_in, commands, derived

ROOT = PAGE.parents[1]


@pytest.mark.parametrize("heading", BLOCKS)
def test_a_listing_is_that_of_the_code(heading):
    listed = block_in(PAGE.read_text(), heading)[1]

    assert derived(heading).splitlines() == listed.splitlines(), "if this is meant: python -m tests.public.surface"


def first_column(heading):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return {name for cell in re.findall(r"^\|([^|]*)", section, re.MULTILINE) for name in re.findall("`(.*?)`", cell)}


@pytest.fixture(scope="module")
def source():
    return "\n".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))


def test_the_exit_statuses():
    assert first_column("Exit status") == {str(status.value) for status in ExitStatus}


def test_the_environment_variables(source):
    read = re.findall(r'(?:environ(?:\.get\(|\.setdefault\(|\[)|getenv\()"(\w+)"', source)

    # The library that colours the output reads the last.
    assert first_column("Environment variables") == {*read, "NO_COLOR"}


def test_the_labels_annotations_finalizers_and_taints(source):
    keys = set(re.findall(r'"((?:\w+\.)?moorage\.dev/[a-z-]+)"', source))

    # The last two are put together from a domain, which is Karmada's for its Clusters.
    assert first_column("Keys") == {*keys, "moorage.dev/not-ready", "moorage.dev/unreachable"}


def test_the_http_routes():
    paths = {
        each.value
        for path in (ROOT / "src/moorage/live").rglob("*.py")
        for statement in ast.walk(ast.parse(path.read_text()))
        if isinstance(statement, ast.Expr | ast.Return | ast.Assign)
        and re.search(r"\b(web\.|router\.add_)(get|post|put|patch|delete|route|static)\(", ast.unparse(statement))
        for each in ast.walk(statement)
        if isinstance(each, ast.Constant) and str(each.value).startswith("/")
    }

    assert first_column("HTTP") == paths


def test_every_command_that_answers_in_json_is_listed():
    in_json = {
        name
        for name, parser in commands().items()
        if any(action.dest == "output" and "json" in action.choices for action in parser._actions)
    }

    # These two print Kubernetes' own formats.
    assert in_json == {*ANSWERS, "config", "snapshot"}


MEMBER = "--cluster=dublin=fleet/members/dublin.yaml"
QUESTIONS = {
    "plan": "-f shop",
    "explain": "-f shop",
    "topology": "-f shop",
    "recommend": "-f shop -f gangs/training.yaml",
    "capacity": "deploy/web -f capacity/cluster.yaml",
    "resilience": "-f outage",
    "moves": "--for lws/training -f moves",
    "compare": "-f compare",
    "replay": "-f replay --trace replay/jobs.csv",
    "fleet plan": f"{MEMBER} -f fleet --latency fleet/latency.csv",
    "fleet status": MEMBER,
}


@pytest.mark.parametrize(("command", "arguments"), QUESTIONS.items(), ids=list(QUESTIONS))
def test_a_command_prints_exactly_the_listed_fields(command, arguments):
    printed = answer(*command.split(), *arguments.split(), cwd=ROOT / "examples")

    assert json.loads(msgspec.json.encode(msgspec.convert(printed, ANSWERS[command], str_keys=True))) == printed


def test_the_package_shows_only_its_public_names():
    assert dir(moorage) == sorted(moorage.__all__)
    with pytest.raises(AttributeError):
        moorage.Question  # noqa: B018
