import io
import json
from types import MappingProxyType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api.errors import InputError
from moorage.manifests import limits, manifests_from, read_manifests


def pod(name="p", **spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def named(api_version, kind, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, **fields}


def listed(*items, kind="List"):
    return {"apiVersion": "v1", "kind": kind, "items": list(items)}


def read(*documents, **options):
    return manifests_from(documents, source="f", **options)


def keys(manifests):
    return [f"{each.kind} {each.key}" for each in manifests.objects]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))


TEMPLATE = {"template": {"spec": {"containers": [{"name": "c", "image": "i"}]}}}
READ = {
    "a list is unwrapped and its nulls skipped": (listed(pod(), None, named("v1", "Node")), ["Pod ns/p", "Node x"]),
    "a typed list's items may omit kind": (listed({"metadata": {"name": "p"}}, kind="PodList"), ["Pod ns/p"]),
    "an empty list may have null items": (listed(kind="PodList") | {"items": None}, []),
    "a cluster-scoped kind has no namespace": (
        named("v1", "Node", metadata={"name": "x", "namespace": "a"}),
        ["Node x"],
    ),
    "null fields are absent": (
        listed(pod() | {"metadata": {"name": "p", "labels": None}}, pod("q") | {"spec": None, "status": None}),
        ["Pod ns/p", "Pod ns/q"],
    ),
    "another group's Node is not a node": (named("longhorn.io/v1beta2", "Node"), []),
    "a record of a template makes no pods": (named("apps/v1", "ControllerRevision", data={"spec": TEMPLATE}), []),
    "a PodTemplate makes no pods": (named("v1", "PodTemplate", **TEMPLATE), []),
    "whatever has items and no name is a list": (listed(pod(), kind="list"), ["Pod ns/p"]),
    "a whole number may have a point": (named("batch/v1", "Job", spec={"parallelism": 3.0}), ["Job ns/x"]),
    "a kind may end in List": (named("example.com/v1", "AllowList", items=[1]), []),
    "any mapping will do": (MappingProxyType(pod()), ["Pod ns/p"]),
}


@pytest.mark.parametrize(("document", "expected"), READ.values(), ids=READ)
def test_read_without_warnings(document, expected):
    manifests = read(document, namespace="ns")
    assert (keys(manifests), manifests.warnings) == (expected, [])
    assert all(bool(each.metadata.namespace) == each.namespaced for each in manifests.objects)


REFUSED = {
    "a miscased kind": (named("apps/v1", "deployment"), "did you mean Deployment"),
    "a misspelt kind": (named("apps/v1", "Deploymnet"), "did you mean Deployment"),
    "the wrong group": (named("v1", "Deployment"), "write apps/v1"),
    "a removed group": (named("extensions/v1beta1", "DaemonSet"), "write apps/v1"),
    "no apiVersion": (named(None, "Pod"), "f: Pod x: apiVersion: missing; write v1"),
    "a kind with a stray space": (named("v1", "Pod "), "kind: 'Pod ' is not a valid kind"),
    "no kind": ({"a": 1}, "f: kind: missing"),
    "no name": (pod(""), "f: Pod: metadata.name: missing"),
    "a list in a list": (listed(listed(pod())), "a list cannot be an item"),
    "a bad quantity": (
        listed(pod(containers=[{"resources": {"requests": {"memory": "1GB"}}}])),
        "f: Pod p: spec.containers[0].resources.requests: memory: '1GB' is not a quantity",
    ),
    "a boolean for text": (
        pod(nodeSelector={"a": "b", "ssd": True}),
        "f: Pod p: spec.nodeSelector[ssd]: expected text, got true or false (put it in quotes)",
    ),
    "text for a number": (
        named("apps/v1", "Deployment", spec={"replicas": "3"}),
        "f: Deployment x: spec.replicas: expected a whole number, got text",
    ),
    "deep JSON": (b'{"a":' * 100_000, "nesting"),
    "what JSON cannot hold": (pod(nodeName=object()), "cannot be part of a Kubernetes object"),
}


@pytest.mark.parametrize(("document", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(document, message):
    with pytest.raises(InputError) as caught:
        read(document)
    assert message in str(caught.value)


def test_what_would_make_pods_is_reported_once():
    document = named("example.com/v1", "Job", spec=TEMPLATE)
    manifests = read(document, document)
    [warning] = manifests.warnings
    assert f"{document['kind']} default/x: not planned" in warning
    assert manifests.unplanned == manifests.others


def test_an_old_version_is_read_with_a_warning():
    manifests = read(named("policy/v1beta1", "PodDisruptionBudget"))
    assert keys(manifests) == ["PodDisruptionBudget default/x"]
    assert "read as policy/v1" in manifests.warnings[0]


def test_the_last_of_a_skipped_object_is_kept_whole():
    second = named("v1", "ConfigMap", data={"a": "2"})
    [other] = read(second, base=read(named("v1", "ConfigMap"))).others
    assert (other.kind, other.name, json.loads(other.raw)) == ("ConfigMap", "x", second)


def test_generated_names_are_distinct_and_stable():
    job = named("batch/v1", "Job", metadata={"generateName": "j-"})
    assert len(set(keys(read(job, job)))) == 2
    assert keys(read(job, job)) == keys(read(job, base=read(job)))


def test_equal_specs_are_shared_and_only_pending_pods_keep_their_json():
    manifests = read(listed(pod("a", hostname="h"), pod("b", hostname="h"), pod("c", nodeName="n")))
    first, second, running = manifests.objects
    assert first.spec is second.spec
    assert json.loads(manifests.raw(second)) == pod("b", hostname="h")
    assert manifests.raw(running) is None


def test_standard_input_and_origins(monkeypatch):
    text = "kind: PodList\napiVersion: v1\nitems:\n- metadata:\n    name: a\n- metadata: {name: b}\n---\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((text + json.dumps(pod())).encode())))
    manifests = read_manifests(["-"])
    assert [manifests.origin(each) for each in manifests.objects] == [
        "<stdin>:4: Pod default/a",
        "<stdin>:6: Pod default/b",
        "<stdin>:8: Pod default/p",
    ]


def test_an_error_in_a_json_list_has_the_line_of_its_item(tmp_path):
    write(tmp_path, {"f": f'{{"kind": "List", "items": [\n{json.dumps(pod())},\n{json.dumps(pod(""))}]}}'})
    with pytest.raises(InputError, match=r"f:3: Pod: metadata\.name"):
        read_manifests([tmp_path / "f"])


def test_folders_are_read_in_order(tmp_path):
    write(tmp_path, {"b.yml": pod("b"), "a.json": pod("a"), "c.txt": pod("c"), "a/d.yaml": pod("d"), "._a.json": "\0"})
    assert keys(read_manifests([tmp_path])) == ["Pod default/a", "Pod default/b"]
    assert keys(read_manifests([tmp_path], recursive=True)) == ["Pod default/d", "Pod default/a", "Pod default/b"]


def test_a_support_bundle(tmp_path):
    files = {"nodes.json": [{"metadata": {"name": "n"}}], "pods/a.json": [pod(), None], "pvs.json": "null"}
    write(tmp_path, files | {"pods-errors.json": ["forbidden"], "version.json": {"major": "1"}})
    manifests = read_manifests([tmp_path], recursive=True)
    assert keys(manifests) == ["Node n", "Pod default/p"]
    [warning] = manifests.warnings
    assert "pods-errors.json" in warning
    assert "version.json" in warning


def test_a_manifest_that_lost_its_kind_is_refused_even_in_a_folder(tmp_path):
    write(tmp_path, {"a.yaml": "apiVersion: v1\nKind: Pod\nmetadata: {name: p}"})
    with pytest.raises(InputError, match=r"a\.yaml:1: p: kind: missing"):
        read_manifests([tmp_path])


def test_paths_that_give_nothing(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        read_manifests([tmp_path / "absent.yaml"])
    with pytest.raises(InputError, match=r"has no \.json"):
        read_manifests([tmp_path])
    write(tmp_path, {"empty.yaml": "# nothing"})
    assert "no objects" in read_manifests([tmp_path / "empty.yaml"]).warnings[0]


def test_a_file_beyond_the_limit_is_refused(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 4 GiB"):
        read_manifests([tmp_path / "sparse"])


FIELDS = ["metadata", "name", "uid", "spec", "status", "items", "containers", "template", "tolerations", "annotations"]
shapes = st.recursive(
    st.sampled_from([None, 1, True, "", "x", 1.5]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=3),
    max_leaves=6,
)
odd_objects = st.builds(
    lambda kind, uid, fields: named(*kind, metadata={"name": "x", "uid": uid}) | fields,
    st.sampled_from([("v1", "Pod"), ("v1", "Node"), ("apps/v1", "Deployment"), ("v1", "List"), ("a.b/v1", "Other")]),
    st.sampled_from(["", "u"]),
    st.dictionaries(st.sampled_from(["metadata", "spec", "status", "items"]), shapes, max_size=2),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(odd_objects, max_size=3))
def test_any_shape_gives_distinct_objects_or_an_input_error(documents):
    try:
        names = keys(read(*documents, *documents))
    except InputError as error:
        assert str(error).startswith("f: ")
        assert "`" not in str(error)
    else:
        assert len(names) == len(set(names))
