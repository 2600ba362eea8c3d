import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api.errors import InputError
from moorage.manifests import parse_documents, read_documents

seeded = settings(derandomize=True, deadline=None, database=None)


def values(text):
    return [value for _, value in parse_documents(text, "f")]


SCALARS = {
    **dict.fromkeys(["y", "yes", "on", "True", "!!bool 'yes'"], True),
    **dict.fromkeys(["n", "No", "OFF"], False),
    **dict.fromkeys(["~", "null", ""]),
    "0755": 493,
    "0o755": 493,
    "0x1F": 31,
    "0b11": 3,
    "1_000": 1000,
    "08": 8,
    "1e3": 1000,
    "129e6": 129000000,
    ".5": 0.5,
    "-0x10": -16,
    "'yes'": "yes",
    "!!str 1": "1",
    "!mine 1": "1",
    "! 1": "1",
    "!!float '3'": 3,
    "!!binary aGk=": "hi",
    "!!timestamp 2024-01-02": "2024-01-02",
    "\t1": 1,
    **{text: text for text in ["1:30", "2024-01-02", "2024-01-02T03:04:05Z", "=", "yEs", "1e999", "1.2.3", "<<", "0x"]},
    "._5": "._5",
    "0" * 70 + "17": 15,
    "09999999999999999999": 1e19,
}


@pytest.mark.parametrize(("written", "meant"), SCALARS.items())
def test_scalars_mean_what_they_do_to_kubectl(written, meant):
    assert repr(values(f"a: {written}")) == repr([{"a": meant}])


STREAMS = {
    "keys become text": ("on: a\n0x10: b\n1.5: c", [{"true": "a", "16": "b", "1.5": "c"}]),
    "the last duplicate key wins": ("a: 1\na: 2", [{"a": 2}]),
    "an anchor may be redefined": ("- &x 1\n- &x 2\n- *x", [[1, 2, 2]]),
    "an anchor may be redefined inside itself": ("- &x [&x 1]\n- *x", [[[1], 1]]),
    "a float as a key has 32 bits": ("1e3: a\n1e6: b\n3.14159265: c", [{"1000": "a", "1e+06": "b", "3.1415927": "c"}]),
    "a merge overwrites only earlier keys": ("a: 0\n<<: {a: 1, b: 1}\nb: 2", [{"a": 1, "b": 2}]),
    "the first of several merged maps wins": ("<<: [{a: 1}, {a: 2, b: 2}]", [{"a": 1, "b": 2}]),
    "a merge may be tagged": ("!!merge <<: {a: 1}", [{"a": 1}]),
    "a quoted << is an ordinary key": ("'<<': 1", [{"<<": 1}]),
    "empty documents are skipped": ("---\n# note\n--- # note\nnull\n---\na: 1\n...\n---\n", [{"a": 1}]),
    "JSON objects may be concatenated": ('{"a": 1}{"a": 2}\n {"a": 3}\n', [{"a": 1}, {"a": 2}, {"a": 3}]),
    "JSON objects may be separated as YAML": ('{"a": 1}\n---\n{"a": 2}', [{"a": 1}, {"a": 2}]),
    "flow YAML may begin like JSON": ('{"a": yes, b: 2,}', [{"a": True, "b": 2}]),
}


@pytest.mark.parametrize(("text", "expected"), STREAMS.values(), ids=STREAMS)
def test_streams(text, expected):
    assert values(text) == expected


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))
REFUSED = {
    "infinity": ("a: 1\nb: .inf", "f:2: .inf is not a number"),
    "an anchor from another document": ("a: &x 1\n---\nb: *x", "f:3: an alias has no"),
    "an alias inside its own anchor": ("a: &x [*x]", "f:1: an alias has no"),
    "content after the separator": ("a: 1\n--- {b: 2}", "f:2: only a comment"),
    "an unrendered template": ("a: {{ .Values.a }}", "f:1: .*template"),
    "bad indentation": ("a:\n  b: 1\n c: 2", "f:3: invalid YAML"),
    "a control character": ("a: 1\nb: \0", "f:2: invalid YAML"),
    "text tagged as a number": ("a: 1\nb: !!int x", "f:2: the value does not suit its tag, !!int"),
    "a number tagged as a boolean": ("a: !!bool 1", "!!bool"),
    "bad base64": ("a: !!binary a-k=", "!!binary"),
    "a bad date": ("a: !!timestamp soon", "!!timestamp"),
    "merging a scalar": ("<<: 1", "f:1: `<<` takes a map"),
    "truncated JSON": ('{"a":\n[1,', "f:2: invalid JSON: it ends too soon"),
    "a missing comma in JSON": ('{"a": 1}\n{"a": "x"\n"b": 2}', "f:3: invalid JSON"),
    "a stray bracket after JSON": ('{"a": 1}\n}', "f:2: invalid JSON"),
    "an alias bomb": (BOMB, "aliases expand"),
    "deep YAML": ("a: " + "[" * 100_000, "nesting"),
    "depth built from aliases": (CHAIN, "nesting"),
    "deep JSON": ("[" * 100_000 + "]" * 100_000, "nesting"),
    "JSON just past the limit": ("[" * 201 + "]" * 201, "nesting"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_documents(text, "f")


@pytest.mark.parametrize("text", ["# note\na: 1\n---\nb: 2\n", '\n{"a":\n1}\n{"b": 2}'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_windows_files_keep_their_values_and_lines(tmp_path, text, encoding):
    path = tmp_path / "f"
    path.write_text("\ufeff" * ("16" in encoding) + text, encoding=encoding, newline="\r\n")
    assert read_documents(path) == [(f"{path}:2", {"a": 1}), (f"{path}:4", {"b": 2})]


# PyYAML leaves some strings unquoted that kubectl reads as numbers or booleans; a first letter rules them out.
texts = st.text(max_size=8).map("s".__add__)
trees = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)
streams = st.lists(trees.map(lambda tree: {"first": tree, "aliased": tree}), max_size=3)


@seeded
@given(streams, st.sampled_from([False, None]))
def test_dumped_yaml_is_read_back(documents, flow):
    assert values("---\n".join(yaml.safe_dump(each, default_flow_style=flow) for each in documents)) == documents


@seeded
@given(streams, st.sampled_from(["", "\n", " \r\n"]))
def test_concatenated_json_is_read_back(documents, gap):
    assert values(gap.join(json.dumps(each, ensure_ascii=False) for each in documents)) == documents


TOKENS = [*"{}[],\"'\n\t|?#a1", ": ", "- ", "  ", "&a ", "*a ", "<<", "---", "...", "!!int ", "! ", "%", "\\ud800", "é"]


@settings(seeded, max_examples=600)
@given(st.lists(st.sampled_from(TOKENS), max_size=14).map("".join))
def test_any_text_gives_json_values_or_an_error_with_a_line(text):
    try:
        documents = values(text)
    except InputError as error:
        assert str(error).split(":")[1].isdigit()
    else:
        assert json.loads(json.dumps(documents, allow_nan=False)) == documents
