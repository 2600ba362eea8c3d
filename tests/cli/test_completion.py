"""The scripts run in real shells."""

import shlex
import shutil
import subprocess

import pytest

from tests.cli.command import moorage

CASES = {
    "a command": ("moorage re", ["recommend", "replay", "resilience"]),
    "a command of the fleet": ("moorage fleet st", ["status"]),
    "a flag": ("moorage plan --dr", ["--drain"]),
    "only this command's flags": ("moorage fleet apply --dr", ["--dry-run"]),
    "a format": ("moorage explain -o ", ["html", "json", "table", "wide"]),
    "a preset": ("moorage compare --preset p", ["pack"]),
    "a file": ("moorage plan --check -f clu", ["cluster.yaml"]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")
    (folder / "cluster.yaml").touch()
    for shell in ("bash", "zsh", "fish"):
        done = moorage("completion", shell)
        assert (done.returncode, done.stderr) == (0, "")
        (folder / shell).write_text(done.stdout)
    return folder


def printed(folder, shell, *arguments):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    done = subprocess.run([shell, *arguments], cwd=folder, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return sorted(line.partition("\t")[0] for line in done.stdout.splitlines())


@pytest.mark.parametrize(("line", "offers"), CASES.values(), ids=list(CASES))
def test_bash(folder, line, offers):
    words = line.split(" ")
    script = f"""
        source ./bash
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        [[ $(complete -p moorage) =~ -F\\ ([^ ]+) ]] && "${{BASH_REMATCH[1]}}"
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """

    assert printed(folder, "bash", "--norc", "-c", script) == offers


@pytest.mark.parametrize(("line", "offers"), CASES.values(), ids=list(CASES))
def test_fish(folder, line, offers):
    assert printed(folder, "fish", "--no-config", "-c", f"source ./fish; complete -C {shlex.quote(line)}") == offers


@pytest.mark.parametrize(("line", "offers"), [case for case in CASES.values() if len(case[1]) == 1])
def test_zsh(folder, line, offers):
    # It completes only on a terminal, so the line is typed into one, and a function shows what Tab made of it.
    script = f"""
        zmodload zsh/zpty
        zpty shell zsh -f -i
        zpty -w shell 'autoload -U compinit; compinit -uD; eval "$(<zsh)"; moorage() {{ echo "<$@[-1]>"; exit }}'
        zpty -w shell {shlex.quote(line)}$'\\t'
        zpty -r shell
    """

    shown = "".join(printed(folder, "zsh", "-f", "-c", script))

    assert f"<{offers[0]}>" in shown


def test_the_kubectl_plugin_prints_the_same_script(folder):
    assert moorage("completion", "bash", command="kubectl-moorage").stdout == (folder / "bash").read_text()
