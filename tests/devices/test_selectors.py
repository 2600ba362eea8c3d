"""CEL selectors mean what they mean to Kubernetes, and none can cost much."""

import subprocess
import sys
from random import Random

import pytest

from moorage.api.decoding import convert
from moorage.api.devices import Device
from moorage.devices.selectors import evaluate, fault_of
from moorage.devices.translation import sort_of
from tests.support.selectors import DEVICE, DRIVER, VERDICTS, in_full

# The manual lists these. In the first kind upstream gives up, and Moorage has the answer.
DEPARTURES = {
    "A.capability in ['8.0.0']": False,
    "'%s-%d'.format([A.model, A.index]) == 'H100-3'": True,
    "quantity('1.5Gi').asInteger() > 0": True,
    "quantity('1000m').isInteger()": True,
    "lists.range(20000).all(x, x >= 0)": "CEL runtime error: operation cancelled: actual cost limit exceeded",
}
# The API server cannot tell how large their values are, and so takes them for endless.
CHEAP_THOUGH_REFUSED = {
    "A.?model == optional.of('H100')",
    "type(A.index) == int && type(A.model) == string",
    "A.uuid.split('-').join('.') == 'GPU.a1'",
    "[1, 2, 3].isSorted() && !['b', 'a'].isSorted()",
    "A.uuid.split('-').all(p, p.split('').all(c, c != ' '))",
    "C.memory != quantity('80G') && C.memory in [quantity('80Gi')]",
}


def sort(**attributes):
    return sort_of(DRIVER, convert(DEVICE | {"attributes": DEVICE["attributes"] | attributes}, Device))


def kind_of(verdict):
    if isinstance(verdict, bool):
        return verdict
    return "refused" if isinstance(verdict, dict) or verdict.startswith("CEL compile error") else "failed"


def test_verdicts_are_upstreams():
    ours = {short: kind_of(evaluate(in_full(short), sort())) for short in VERDICTS}
    expected = VERDICTS | DEPARTURES | dict.fromkeys(CHEAP_THOUGH_REFUSED, True)
    assert ours == {short: kind_of(verdict) for short, verdict in expected.items()}


@pytest.mark.parametrize(
    "short",
    [
        "A.missing == 'H100'",
        "device.attributes['nobody'].x == 1",
        "C.missing == quantity('1')",
        "A.capability == '8.0.0'",
        "A.index > '2'",
        "A.index / 0 == 1",
        "[1][2] == 1",
        "quantity('80GB') == C.memory",
        "C.cores.asInteger() == 1",
    ],
)
def test_usual_errors_are_in_upstreams_words(short):
    assert evaluate(in_full(short), sort()) == f"CEL runtime error: {VERDICTS[short]}"


def test_a_verdict_is_shared_only_by_devices_that_the_selector_cannot_tell_apart():
    """Each is asked about many devices in a row, and must answer as one does that reads all of a device."""
    rng = Random(0)
    values = [{"string": "H100"}, {"string": "GPU-a1"}, {"int": 1}, {"int": 3}, {"bool": True}, {"version": "8.0.0"}]
    names = ["model", "index", "healthy", "uuid", "missing", "nobody/x", "resource.kubernetes.io/pcieRoot"]
    sorts = [sort(**{name: rng.choice(values) for name in rng.sample(names, 2)}) for _ in range(12)]
    runnable = [in_full(short) for short, verdict in VERDICTS.items() if not isinstance(verdict, dict)]
    for expression in (each for each in runnable if "device.attributes" in each and not fault_of(each)):
        reading_all = f"size(device.attributes) > 0 ? ({expression}) : false"
        assert [evaluate(expression, each) for each in sorts] == [evaluate(reading_all, each) for each in sorts]


def test_an_attribute_may_be_a_list():
    listed = sort(models={"strings": ["a", "b"]}, versions={"versions": ["1.0.0"]})
    assert evaluate(in_full("A.models.includes('b') && A.model.includes('H100') && 'a' in A.models"), listed) is True
    assert evaluate(in_full("A.versions.includes(semver('1.0.0')) && A.versions[0].major() == 1"), listed) is True
    assert evaluate(in_full("A.models.includes('c')"), listed) is False


def grown(start, step, turns, end):
    expression = end
    for _ in range(turns):
        expression = f"cel.bind(x, {step}, {expression})"
    return f"cel.bind(x, {start}, {expression})"


@pytest.mark.parametrize(
    "expression",
    [
        grown("device.driver", "x + x + x + x", 14, "x != ''"),
        grown("[1]", "x + x + x + x", 14, "2 in x"),
        grown("[1]", "[x, x, x, x, x, x]", 14, "x == x"),
        grown("{1: 1}", "{1: x, 2: x, 3: x, 4: x, 5: x, 6: x}", 14, "x == x"),
        grown("optional.of(1)", "optional.of([x, x, x, x, x, x])", 14, "x == x"),
        grown("'aaaa'", "x.replace('a', x)", 6, "x != ''"),
        grown("'aaaa'", "x.replace('', x)", 6, "x != ''"),
        grown("'aaaa'", "x.split('').join(x)", 6, "x != ''"),
        grown("'aaaa'", "'%s%s%s%s'.format([x, x, x, x])", 14, "x != ''"),
        grown("[1, 2]", "x.map(y, x).flatten()", 6, "x != []"),
        grown("[1]", "[[[x, x, x, x, x, x]]].flatten(3)", 14, "x != []"),
        grown("[1]", "dyn([x, x, x, x, x, x]).includes(x) ? dyn(x) : dyn([x, x, x, x, x, x])", 14, "true"),
        grown("[1]", "[1].map(y, [x, x, x, x, x, x])", 14, "x == x"),
        "lists.range(999999).distinct() == []",
        "sets.equivalent(lists.range(99999), lists.range(99999))",
        "lists.range(9000).all(x, !(-1 in lists.range(9000)))",
        "lists.range(500 * 1000).all(x, true)",
        grown("'%.999f'.format([1.0])", "x.replace('', x)", 2, "x != ''"),
    ],
    ids=lambda expression: expression[:60],
)
def test_what_could_take_long_or_fill_the_memory_never_runs(expression):
    assert fault_of(expression) == "too complex, exceeds cost limit"


@pytest.mark.parametrize("expression", ["", "(" * 5000, "!" * 20_000, "\0", "'\ud800' == ''", "a.B{c: 1} == 1"])
def test_nonsense_is_refused(expression):
    assert evaluate(expression, sort()) == f"CEL compile error: {fault_of(expression)}"


def test_without_the_runtime_a_selector_says_so_and_is_not_called_invalid():
    program = """
import sys
sys.modules["cel_expr_python"] = None
from moorage.devices.model import Sort
from moorage.devices.selectors import evaluate, fault_of
print(repr(fault_of("true")), evaluate("true", Sort("gpu.example.com")))
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert said.startswith("'' CEL compile error: selectors need the package cel-expr-python")
