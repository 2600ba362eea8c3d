"""The real kube-scheduler checks a configuration, builds its profiles, writes it out and exits."""

import socket
import subprocess

import pytest
import yaml

from moorage.api.config.arguments import OWN_ARGS
from moorage.api.config.presets import PRESETS
from moorage.api.config.writing import to_v1
from moorage.config.settings import load_configuration
from moorage.sandbox.binaries import kubernetes_binaries
from tests.config.documents import OLD, REFUSED, UNRESOLVABLE, config, load

pytestmark = pytest.mark.cluster


def kube_scheduler(folder, document):
    """The configuration as kube-scheduler understood it, or None when it refused, and its log."""
    given, written = folder / "given.yaml", folder / "written.yaml"
    given.write_text(yaml.safe_dump(document))
    with socket.socket() as reserved:
        # It needs a server's address, and exits before it would use it.
        reserved.bind(("127.0.0.1", 0))
        flags = [f"--config={given}", f"--write-config-to={written}", "--secure-port=0"]
        flags.append(f"--master=http://127.0.0.1:{reserved.getsockname()[1]}")
        run = subprocess.run([kubernetes_binaries() / "kube-scheduler", *flags], capture_output=True, timeout=60)
    return yaml.safe_load(written.read_text()) if run.returncode == 0 else None, run.stderr.decode()


@pytest.mark.parametrize("name", [*OLD, *PRESETS])
def test_it_accepts_what_we_print_and_reads_the_same_profiles(tmp_path, name):
    configuration, _ = load(tmp_path, OLD[name]) if name in OLD else load_configuration(preset=name)

    understood, log = kube_scheduler(tmp_path, to_v1(configuration))

    assert understood, log
    expected = to_v1(configuration)["profiles"]
    for profile in expected:  # It passes over Moorage's own arguments.
        profile["pluginConfig"] = [each for each in profile["pluginConfig"] if each["name"] not in OWN_ARGS]
    assert to_v1(load(tmp_path, understood)[0])["profiles"] == expected


def test_its_defaults_are_ours(tmp_path):
    understood, _ = kube_scheduler(tmp_path, config())

    assert to_v1(load(tmp_path, understood)[0])["profiles"] == to_v1(load_configuration()[0])["profiles"]


@pytest.mark.parametrize("name", [*REFUSED, *UNRESOLVABLE])
def test_it_refuses_what_we_refuse(tmp_path, name):
    document, _ = (REFUSED | UNRESOLVABLE)[name]

    assert kube_scheduler(tmp_path, document)[0] is None
