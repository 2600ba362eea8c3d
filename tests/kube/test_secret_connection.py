import base64
import json
import re
import sys

import pytest

from moorage.api.errors import InputError
from moorage.kube.client import Client
from moorage.kube.connection import Connection
from tests.kube.running import on_a_loop
from tests.kube.test_connection import NOWHERE, SECRET, encoded, user_of, write

SOURCE = "Secret fleet/eu"


@pytest.fixture
def stored(tmp_path):
    def kubeconfig(cluster=None, user=None):
        write(tmp_path / "stored", cluster, user)
        return (tmp_path / "stored").read_bytes()

    return kubeconfig


def refusal(data):
    with pytest.raises(InputError) as caught:
        Connection.from_secret(data, SOURCE)
    assert str(caught.value).startswith(SOURCE)
    assert SECRET not in str(caught.value)
    return str(caught.value)


def provider(**config):
    return {"auth-provider": {"name": "oidc", "config": {"id-token": SECRET, **config}}}


LOCAL = {
    "clusters[0].cluster.certificate-authority": ({"certificate-authority": SECRET}, {}),
    "users[0].user.client-certificate": ({}, {"client-certificate": SECRET}),
    "users[0].user.client-key": ({}, {"client-key": SECRET}),
    "users[0].user.tokenFile": ({}, {"tokenFile": SECRET, "token": SECRET}),
    "users[0].user.auth-provider.config.cmd-path": ({}, provider(**{"cmd-path": SECRET})),
    "users[0].user.auth-provider.config.idp-certificate-authority": (
        {},
        provider(**{"idp-certificate-authority": "a"}),
    ),
}


@pytest.mark.parametrize("field", LOCAL)
def test_a_field_that_reaches_into_this_machine_is_refused(stored, field):
    assert f"{field}: a kubeconfig from a Secret may not" in refusal(stored(*LOCAL[field]))


def test_a_command_is_refused_before_it_runs(stored, tmp_path):
    ran = tmp_path / "ran"
    command = {"command": sys.executable, "args": ["-c", f"open({str(ran)!r}, 'w')"]}
    data = stored(user={"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}})

    assert "users[0].user.exec: a kubeconfig from a Secret may not run a command" in refusal(data)
    assert not ran.exists()


def test_a_user_that_the_context_does_not_name_is_checked_too(stored):
    config = json.loads(stored(user={"token": SECRET}))
    config["users"].append({"name": "spare", "user": {"tokenFile": "token"}})

    assert "users[1].user.tokenFile" in refusal(json.dumps(config).encode())


MALFORMED = {
    "nothing": (b"", "current-context is not set"),
    "a bare token": (SECRET.encode(), "not a kubeconfig"),
    "a kubeconfig that was encoded twice": (base64.b64encode(b"current-context: a"), "not a kubeconfig"),
    "no text": (b"\xff\x00\x80", "invalid YAML"),
    "broken YAML": (f"users:\n- token: {SECRET}: x\n".encode(), ":2: invalid YAML"),
    "a value that belies its tag": (f"a: !!bool {SECRET}".encode(), "does not suit its tag"),
    "aliases": (b"a: &a [1, 1]\nb: [*a, *a]", "may not use YAML aliases"),
}


@pytest.mark.parametrize(("data", "cause"), MALFORMED.values(), ids=list(MALFORMED))
def test_what_is_no_kubeconfig_is_refused_and_not_quoted(data, cause):
    assert re.search(cause, refusal(data))


def test_reloading_takes_nothing_from_a_local_kubeconfig(stored, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "local", user={"token": "local"}))
    connection = Connection.from_secret(stored(user={"token": SECRET}), SOURCE)

    connection.reload()

    assert (connection.server, connection.credentials.headers) == (NOWHERE, (("Authorization", f"Bearer {SECRET}"),))


@pytest.mark.cluster
@on_a_loop
async def test_it_signs_in_with_what_the_secret_holds(control_plane, stored):
    cluster = {"server": control_plane.url, "certificate-authority-data": encoded(control_plane.ca)}
    connection = Connection.from_secret(stored(cluster, {"token": control_plane.token, "as": "fleet"}), SOURCE)

    async with Client(connection) as client:
        assert await user_of(client) == "fleet"
