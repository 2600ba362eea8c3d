"""A list of several megabytes is read in batches, with the same result as if it were read whole."""

import json
import tracemalloc

import pytest

from moorage.api.errors import InputError
from moorage.manifests import manifests_from, read_manifests
from moorage.manifests.batches import documents_in

OWNERS = [{"apiVersion": "v1", "kind": "Other", "name": name} for name in "ab"]


def running(number, padding=20_000):
    metadata = {"name": f"p{number}", "generateName": "p", "uid": f"u{number}", "labels": {"n": f"é{number // 7}"}}
    container = {"name": "c", "args": ["x" * padding], "resources": {"requests": {"cpu": 1 + number // 50}}}
    spec = {"nodeName": f"n{number}", "containers": [container]}
    # An owner begins just as an item does, so some cuts are guessed wrongly.
    return {"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": metadata | {"ownerReferences": OWNERS}}


def listed(pods, **options):
    return json.dumps({"apiVersion": "v1", "items": pods, "kind": "List"}, ensure_ascii=False, **options)


PODS = [running(number) for number in range(250)]
TEXTS = {
    "compact": lambda: listed(PODS),
    "indented": lambda: listed(PODS, indent=4),
    "two lists": lambda: listed(PODS[:100]) + listed(PODS[100:]),
    "another array after the items": lambda: listed(PODS)[:-1] + ', "more": [{"apiVersion": "v1"}]}',
}


@pytest.mark.parametrize("layout", TEXTS)
def test_each_pod_is_as_if_it_were_read_alone(tmp_path, layout):
    (path := tmp_path / "dump.json").write_text(TEXTS[layout](), encoding="utf-8")
    assert read_manifests([path]).objects == [manifests_from([pod], source="").objects[0] for pod in PODS]


def test_an_item_may_be_longer_than_a_batch(tmp_path):
    pods = [running(number, padding) for number, padding in enumerate([3_000_000, 10, 700_000, 10, 10, 1_000_000])]
    (path := tmp_path / "dump.json").write_text(listed(pods), encoding="utf-8")
    assert len(list(documents_in(str(path)))) > 1
    assert read_manifests([path]).objects == manifests_from(pods, source="").objects


@pytest.mark.parametrize(("mistake", "cause"), [('"nodeName": 5', "Pod p240: spec.nodeName"), ("?", "invalid JSON")])
def test_an_error_names_its_line(tmp_path, mistake, cause):
    text = listed(PODS).replace('{"apiVersion": "v1", "kind": "Pod"', '\n{"apiVersion": "v1", "kind": "Pod"')
    (path := tmp_path / "dump.json").write_text(text.replace('"nodeName": "n240"', mistake), encoding="utf-8")
    with pytest.raises(InputError, match=f"dump.json:242: {cause}"):
        read_manifests([path])


def test_the_file_is_never_in_memory_whole(tmp_path):
    (path := tmp_path / "dump.json").write_text(listed([running(number) for number in range(1500)]), encoding="utf-8")
    tracemalloc.start()
    try:
        count = len(read_manifests([path]).objects)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 1500
    assert peak < path.stat().st_size / 2
