import pytest

from tests.cli.command import SHOP, deployment, listed, moorage, node, pod

ALIAS_BOMB = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nx0: &x0 [a, a, a, a, a, a, a, a, a]\n" + "".join(
    f"x{level}: &x{level} [{', '.join([f'*x{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
NESTED = "[" * 100_000 + "]" * 100_000
UNKNOWN_PLUGIN = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles: [{plugins: {score: {enabled: [{name: NoSuchScore}]}}}]
"""

# The flag, the file's name, its text, and what the message must name.
BAD_FILES = {
    "a bad quantity": ("-f", "in.json", listed(pod("web", cpu="2 cores")), ["in.json", "web", "cpu", "2 cores"]),
    "a wrong type": ("-f", "in.json", listed(deployment("web", "three")), ["in.json", "web", "replicas"]),
    "broken YAML": ("-f", "in.yaml", "kind: Pod\nmetadata: {name: a\nspec: [", ["in.yaml", "3"]),
    "an alias bomb": ("-f", "in.yaml", ALIAS_BOMB, ["in.yaml", "alias"]),
    "deeply nested YAML": ("-f", "in.yaml", f"kind: Pod\nspec: {NESTED}", ["in.yaml", "nest"]),
    "deeply nested JSON": ("-f", "in.json", f'{{"kind": "Pod", "spec": {NESTED}}}', ["in.json", "nest"]),
    "two billion replicas": ("-f", "in.json", listed(deployment("web", 2_000_000_000)), ["web", "pods"]),
    "an unknown plugin": ("--config", "config.yaml", UNKNOWN_PLUGIN, ["NoSuchScore"]),
    "a plugin that is not Python": ("--plugin", "mine.py", "class (:", ["mine.py"]),
}

BAD_COMMANDS = {
    "a missing file": (["plan", "-f", "absent.yaml"], "absent.yaml"),
    "a missing configuration": (["config", "--config", "absent.yaml"], "absent.yaml"),
    "a missing plugin file": (["plan", "-f", SHOP, "--plugin", "absent.py"], "absent.py"),
    "neither files nor a kubeconfig": (["plan"], "--kubeconfig, or give files with -f"),
    "an unknown command": (["plna"], "plna"),
    "an unknown flag": (["plan", "-f", SHOP, "--chek"], "--chek; see 'moorage plan --help'"),
    "an unknown format": (["plan", "-f", SHOP, "-o", "xml"], "xml"),
    "an unknown preset": (["plan", "-f", SHOP, "--preset", "tight"], "tight"),
    "a seed that is no number": (["plan", "-f", SHOP, "--seed", "x"], "--seed"),
    "an unknown pod": (["explain", "ghost", "-f", SHOP], "ghost"),
    "a mistyped pod": (["explain", "train-rankr", "-f", SHOP], "include shop/train-ranker"),
    "a workload of another kind": (["explain", "deploy/db", "-f", SHOP], "include shop/db-0"),
}


def refusal(done):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    [message] = done.stderr.splitlines()
    assert message.startswith("error: ")
    return message


@pytest.mark.parametrize(("flag", "name", "text", "causes"), BAD_FILES.values(), ids=list(BAD_FILES))
def test_a_bad_file_is_refused_with_its_cause(tmp_path, flag, name, text, causes):
    (tmp_path / name).write_text(text)

    message = refusal(moorage("plan", "-f", "-", flag, name, stdin=listed(node("n1")), cwd=tmp_path))

    assert [cause for cause in causes if cause not in message] == [], message


@pytest.mark.parametrize(("arguments", "cause"), BAD_COMMANDS.values(), ids=list(BAD_COMMANDS))
def test_a_bad_command_is_refused_with_its_cause(tmp_path, arguments, cause, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    assert cause in refusal(moorage(*arguments, cwd=tmp_path))
