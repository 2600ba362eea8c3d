"""Plugins from files and from installed packages, and the one that is shipped."""

import shutil
from pathlib import Path

import pytest

from moorage import InputError
from tests.cli.command import answer
from tests.support.builders import GPU, node, pod, running
from tests.support.questions import configuration_file, feasible, planned, with_arguments

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plugins/gpu_headroom.py"
TIGHT = [node("gpu", cpu=9, resources={GPU: 2}), node("plain"), pod("p", cpu=2)]
HEADER = "from moorage import Plugin\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put the example on the path as an installed package with these entry points."""

    def install(entry_points):
        shutil.copy(EXAMPLE, tmp_path)
        folder = tmp_path / "gpu_headroom-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: gpu-headroom\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[moorage.plugins]\n{entry_points}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


HEADROOM = {
    "idle GPUs keep four cores each": (TIGHT, ["plain"]),
    "the cores beyond that are for anyone": ([node("gpu", cpu=9, resources={GPU: 2}), pod("p", cpu=1)], ["gpu"]),
    "a GPU pod may take them": ([node("gpu", cpu=9, resources={GPU: 2}), pod("p", cpu=8, resources={GPU: 1})], ["gpu"]),
    "a busy GPU keeps none": (
        [node("gpu", cpu=9, resources={GPU: 2}), running("x", "gpu", resources={GPU: 2}), pod("p", cpu=6)],
        ["gpu"],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), HEADROOM.values(), ids=HEADROOM)
def test_the_example(objects, expected):
    assert feasible(objects, plugins=[EXAMPLE]) == expected


def test_the_example_is_the_one_in_the_manual():
    assert EXAMPLE.read_text().partition("\n\n")[2] in (ROOT / "docs/reference/plugins.md").read_text()


def test_a_plugin_gets_its_arguments(tmp_path):
    config = configuration_file(tmp_path, with_arguments("GpuHeadroom", coresPerGpu=1))
    assert feasible(TIGHT, plugins=[EXAMPLE], config=config) == ["gpu", "plain"]


def test_a_profile_can_disable_a_plugin(tmp_path):
    config = configuration_file(tmp_path, {"plugins": {"multiPoint": {"disabled": [{"name": "GpuHeadroom"}]}}})
    assert feasible(TIGHT, plugins=[EXAMPLE], config=config) == ["gpu", "plain"]


def test_the_configuration_in_effect_lists_a_loaded_plugin():
    profile = answer("config", "--plugin", str(EXAMPLE))["profiles"][0]
    assert profile["plugins"]["multiPoint"]["enabled"][-1] == {"name": "GpuHeadroom"}


def test_an_installed_plugin_runs_only_when_it_is_named(install, tmp_path):
    install("GpuHeadroom = gpu_headroom:GpuHeadroom")
    config = configuration_file(tmp_path, {"plugins": {"filter": {"enabled": [{"name": "GpuHeadroom"}]}}})
    assert feasible(TIGHT) == ["gpu", "plain"]
    assert feasible(TIGHT, plugins=["GpuHeadroom"]) == ["plain"]
    assert feasible(TIGHT, config=config) == ["plain"]


@pytest.mark.parametrize(
    ("entry_points", "cause"),
    [
        ("Other = gpu_headroom:GpuHeadroom", "no installed package offers a plugin of that name"),
        ("Own = gpu_headroom:GpuHeadroom", "must have the plugin's name, GpuHeadroom"),
        ("Own = gpu_headroom:GPU", "not a subclass of moorage.Plugin"),
        ("Own = gpu_headroom:Missing", "AttributeError"),
    ],
)
def test_a_bad_entry_point_is_an_input_error(install, entry_points, cause):
    install(entry_points)
    with pytest.raises(InputError, match=cause):
        planned(TIGHT, plugins=["Own"])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "SyntaxError.*line 2"),
        ("class _Base(Plugin): ...", "defines no subclass"),
        ("class Own(Plugin):\n def fliter(self, pod, nodes): ...", "overrides no hook"),
        ("class NodePorts(Plugin):\n def filter(self, pod, nodes): ...", "already has this name"),
        ("class Own(Plugin):\n def queue_sort(self, pod): ...", "exactly one plugin"),
        ("class Own(Plugin):\n def __init__(self, args): args['rack']\n def score(*_): ...", "set up: KeyError"),
    ],
)
def test_a_bad_file_is_an_input_error(tmp_path, source, cause):
    (path := tmp_path / "own.py").write_text(HEADER + source)
    with pytest.raises(InputError, match=cause):
        planned(TIGHT, plugins=[path])
