"""A configuration's secrets are printed only on request."""

import base64
import json

import pytest

from tests.cli.command import answer, listed, moorage, node, pod

SECRET = "hunter2"
KEY = base64.b64encode(b"the private key").decode()
HEAD = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
EXTENDER = {"urlPrefix": f"https://me:{SECRET}@127.0.0.1:1/x", "filterVerb": "filter", "tlsConfig": {"keyData": KEY}}
ADDRESSES = {
    "a password": f"https://me:{SECRET}@127.0.0.1:1/x",
    "a token as the user": f"https://{SECRET}@127.0.0.1:1/x",
    "a password that is not escaped": f"https://me:a/b?c#d@{SECRET}@127.0.0.1:1/x",
    "no scheme": f"me:{SECRET}@127.0.0.1:1/x",
    "a query": f"https://127.0.0.1:1/x?token={SECRET}",
}


def write(path, document):
    path.write_text(json.dumps(document))
    return path


def told(*arguments):
    done = moorage(*arguments, stdin=listed(node("n0"), pod("a")))
    text = done.stdout + done.stderr
    assert SECRET not in text
    assert KEY not in text
    return text


@pytest.mark.parametrize("url", ADDRESSES.values(), ids=ADDRESSES)
@pytest.mark.parametrize("command", ["config", "plan -f - -o json"])
def test_an_address_is_shown_without(tmp_path, command, url):
    config = write(tmp_path / "config", HEAD | {"extenders": [EXTENDER | {"urlPrefix": url}]})
    assert "127.0.0.1:1/x" in told(*command.split(), "--config", config)


@pytest.mark.parametrize("command", ["config -o json", "plan -f -", "explain -f -", "plan -f - -o html"])
def test_nor_does_a_legacy_policy_give_them_away(tmp_path, command):
    config = write(tmp_path / "policy", {"kind": "Policy", "apiVersion": "v1", "extenders": [EXTENDER]})
    assert "127.0.0.1:1/x" in told(*command.split(), "--config", config)


def test_a_plugins_arguments_are_judged_by_their_names(tmp_path):
    args = {"provider": {"apiToken": SECRET, "address": f"redis://:{SECRET}@cache"}, "topologyKey": "rack"}
    config = write(tmp_path / "config", HEAD | {"profiles": [{"pluginConfig": [{"name": "Mine", "args": args}]}]})
    (plugin := tmp_path / "mine.py").write_text("import moorage\nclass Mine(moorage.Plugin):\n  def filter(*_): ...")
    shown = answer("config", "--config", config, "--plugin", plugin)["profiles"][0]["pluginConfig"][-1]["args"]
    assert shown == {"provider": {"apiToken": "REDACTED", "address": "redis://REDACTED@cache"}, "topologyKey": "rack"}


def test_a_migration_keeps_the_secrets_or_cannot_be_run(tmp_path):
    old = write(tmp_path / "old", HEAD | {"extenders": [EXTENDER]})
    [kept] = answer("config", "--config", old, "--secrets")["extenders"]
    assert kept.items() >= EXTENDER.items()

    assert "extenders[0].tlsConfig.keyData is redacted; to migrate a file, add --secrets" in told(
        "config", "--config", old
    )
    new = write(tmp_path / "new", answer("config", "--config", old))
    assert answer("plan", "-f", "-", "--config", new, stdin=listed(node("n0"), pod("a")))
    refused = moorage("run", "--config", new, "--kubeconfig", tmp_path / "absent")
    assert refused.returncode == 2
    assert f"{new}: extenders[0].urlPrefix: it is redacted" in refused.stderr


@pytest.mark.parametrize("value", [f"*{SECRET}", f"!!binary {SECRET}!", f"{SECRET}: x", f"[{SECRET}]", f"{SECRET}!"])
def test_a_key_that_cannot_be_read_is_not_quoted(tmp_path, value):
    head = "".join(f"{field}: {text}\n" for field, text in HEAD.items())
    (config := tmp_path / "config").write_text(f"{head}extenders:\n- tlsConfig:\n    keyData: {value}\n")
    assert told("config", "--config", config).startswith(f"error: {config}")
