import json
import os
import select
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.sandbox.binaries import PROGRAMS
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.errors import SandboxError

pytestmark = pytest.mark.cluster

ACCOUNT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "visitor"}}


def status_of_listing_nodes(plane, headers):
    connection = plane.connect()
    connection.request("GET", "/api/v1/nodes", headers=headers)
    return connection.getresponse().status


def test_a_request_without_credentials_is_refused(control_plane):
    assert status_of_listing_nodes(control_plane, {}) == 401


def test_a_service_account_signs_in_and_has_only_the_rights_that_it_was_given(cluster):
    cluster.create(ACCOUNT)
    token = cluster.plane.kubectl("create", "token", "visitor").strip()

    assert status_of_listing_nodes(cluster.plane, {"Authorization": f"Bearer {token}"}) == 403


def test_a_client_certificate_signs_in(control_plane):
    pair = control_plane.authority.issue("visitor", ["guests"])
    user = {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
    kubeconfig = control_plane.write_kubeconfig("visitor", user)

    answer = json.loads(control_plane.kubectl("--kubeconfig", kubeconfig, "auth", "whoami", "-o", "json"))

    assert answer["status"]["userInfo"]["username"] == "visitor"
    assert "guests" in answer["status"]["userInfo"]["groups"]


def test_etcd_listens_in_a_folder_that_only_its_owner_can_enter(control_plane):
    assert stat.S_IMODE(control_plane.folder.stat().st_mode) == 0o700
    assert len([path for path in control_plane.folder.glob("etcd-*") if path.is_socket()]) == 2


def test_objects_survive_a_restart_of_the_api_server(own_cluster):
    created, before = own_cluster.create(ACCOUNT), own_cluster.plane.api_server

    own_cluster.plane.restart_api_server()

    assert before.poll() is not None
    assert own_cluster.get("ServiceAccount", "visitor")["metadata"]["uid"] == created["metadata"]["uid"]


def test_a_program_that_cannot_start_is_reported_with_its_log(tmp_path, monkeypatch):
    for name in PROGRAMS:
        (tmp_path / name).write_text(
            "#!/bin/sh\necho out of luck; exit 1\n" if name == "etcd" else "#!/bin/sh\nsleep 60\n"
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("KUBE_BIN", str(tmp_path))

    with pytest.raises(SandboxError, match=r"(?s)etcd did not start.*out of luck"), ControlPlane():
        pass


OWNER = """
import sys
from moorage.sandbox.controlplane import ProcessGroup

group = ProcessGroup()
group.spawn("family", "sh", "-c", 'exec >"$0"; sleep 600 & echo started; wait', sys.argv[1])
print(group.folder, flush=True)
input()
group.close()
"""
ENDINGS = {"a normal end": lambda owner: owner.communicate("\n"), "SIGKILL": lambda owner: owner.kill()}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=list(ENDINGS))
def test_no_child_grandchild_or_folder_outlives_its_owner(tmp_path, end):
    # The reader of a pipe sees its end only when every process that holds it open is gone.
    os.mkfifo(pipe := tmp_path / "pipe")
    command = [sys.executable, "-c", OWNER, pipe]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        folder = Path(owner.stdout.readline().strip())
        with pipe.open() as family:
            assert family.readline() == "started\n"
            assert (folder / "family.log").exists()

            end(owner)

            assert select.select([family], [], [], 60)[0]
            assert family.read() == ""
    assert not folder.exists()
