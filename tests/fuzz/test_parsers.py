"""Whatever a parser is given, it refuses it in its own words, or reads what can be written and read again."""

import json

import pytest

from moorage.api.config.plugins import UPSTREAM_POINTS, resolve_plugins
from moorage.api.config.writing import to_v1
from moorage.api.errors import InputError
from moorage.api.quantity import format_quantity, parse_quantity
from moorage.api.selectors import parse_selector
from moorage.config.settings import load_configuration
from moorage.manifests import parse_documents
from tests.config.documents import config, load, policy
from tests.fuzz import inputs

ROUND_TRIPS = {
    "quantities": (inputs.quantities, parse_quantity, format_quantity, ValueError),
    "selectors": (inputs.selectors, parse_selector, str, ValueError),
    "YAML": (
        inputs.yaml_maps,
        lambda text: [value for _, value in parse_documents(text, "f")],
        lambda values: "".join(f"---\n{json.dumps(each, ensure_ascii=False)}\n" for each in values),
        InputError,
    ),
}


@pytest.mark.parametrize(("texts", "read", "write", "refusal"), ROUND_TRIPS.values(), ids=list(ROUND_TRIPS))
def test_text_is_refused_or_reads_back(texts, read, write, refusal):
    accepted = 0
    for text in texts(2000):
        try:
            value = read(text)
        except refusal:
            continue
        accepted += 1
        assert read(write(value)) == value, text
    assert accepted > 100


def test_a_configuration_is_refused_by_file_or_reads_back(tmp_path):
    path, accepted = tmp_path / "scheduler.json", 0
    for document in inputs.configurations(300):
        path.write_text(json.dumps(document))
        try:
            configuration, _ = load_configuration(path)
            for profile in configuration.profiles:
                resolve_plugins(profile, UPSTREAM_POINTS)
        except InputError as error:
            assert str(error).startswith((str(path), "profile ")), document
            continue
        accepted += 1
        path.write_text(json.dumps(to_v1(configuration)))
        assert to_v1(load_configuration(path)[0]) == to_v1(configuration), document
    assert accepted > 20


def test_a_path_too_long_for_the_system_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="found no Policy"):
        load(tmp_path, config(f"algorithmSource: {{policy: {{file: {{path: {'x' * 300}}}}}}}", "v1alpha1"))


@pytest.mark.parametrize("nanoseconds", [True, 10**400], ids=["a boolean", "beyond a float"])
def test_a_legacy_time_out_is_a_number_of_64_bits(tmp_path, nanoseconds):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(policy() | {"extenders": [{"httpTimeout": nanoseconds}]}))

    with pytest.raises(InputError, match="httpTimeout"):
        load_configuration(path)
