"""What an operator is told about devices, and about their manifests."""

import json

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.api.quantity import format_quantity, parse_quantity
from tests.support import nvidia
from tests.support.builders import deployment, node, with_metadata
from tests.support.gang_builders import plan_of


@pytest.mark.parametrize("written", ["500G", "2G", "128M", "1Ti", "1000Mi", "81559Mi", "1500", "0"])
def test_an_amount_is_shown_in_its_shortest_form(written):
    assert format_quantity(parse_quantity(written)) == written


def test_an_attribute_without_its_type_is_the_one_named(tmp_path):
    gpus = nvidia.gpus("a", 1)
    gpus["spec"]["devices"][0]["attributes"]["productName"] = "H100"
    (path := tmp_path / "slice.json").write_text(json.dumps(gpus))
    with pytest.raises(InputError, match=r"devices\[0\]\.attributes\[productName\]: expected a map"):
        moorage.plan(moorage.load(path))


def test_a_syntax_error_is_told_once_and_on_one_line():
    plan = plan_of(node("a"), nvidia.template(selectors=[{"cel": {"expression": "device.driver[["}}]))
    (warning,) = plan.warnings
    assert warning.count("default/gpu") == warning.count("Syntax error") == 1 and "\n" not in warning


@pytest.mark.parametrize("is_listed", [True, False], ids=["in the dump", "not in the dump"])
def test_a_deleted_compute_domain_takes_its_template(tmp_path, is_listed):
    domain = nvidia.compute_domain("job", "channel")
    stored = [nvidia.template("channel", 1, nvidia.CHANNELS), *[domain] * is_listed]
    dump = [*nvidia.classes(), node("a"), nvidia.channel("a"), *(with_metadata(each, uid="1") for each in stored)]
    (tmp_path / "all.json").write_text(json.dumps([*dump, deployment("web", 1, **nvidia.from_template("channel"))]))
    (tmp_path / "domain.json").write_text(json.dumps(domain))
    source = moorage.load(tmp_path / "all.json")
    assert moorage.plan(source).summary.placed == 1
    (pod,) = moorage.plan(source, delete=[tmp_path / "domain.json"]).pods
    assert 'could not find ResourceClaimTemplate "default/channel"' in pod.message
