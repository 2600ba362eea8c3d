"""Runs a page of the docs as its reader would.

The `sh` blocks run in order in one Bash, in the repository's root, and the first command to fail ends the run. A `text`
block right after one is all that it must print, where `...` stands for any text in a line or, alone, for any lines.
Runs of blanks, and empty lines, do not count. A `bash` block is for the reader's own cluster, and is not run.
"""

import os
import re
import sysconfig
from pathlib import Path

from moorage.sandbox.binaries import kubernetes_binaries
from moorage.sandbox.controlplane import ProcessGroup

ROOT = Path(__file__).parents[2]
_STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
_NEXT_STEP = "=== next step ==="


def run_tutorial(page, timeout=300):
    steps = _STEP.findall(Path(page).read_text(encoding="utf-8"))
    assert steps, f"{page} has no sh block"
    script = 'set -eo pipefail; cd "$0"\n' + "".join(f"echo '{_NEXT_STEP}'\n{commands}" for commands, _ in steps)
    group = ProcessGroup()
    try:
        path = os.pathsep.join([sysconfig.get_path("scripts"), str(kubernetes_binaries()), os.environ["PATH"]])
        # Until the page says otherwise there is no cluster, whichever one the person who runs the tests works with.
        env = os.environ | {
            "PATH": path,
            "KUBECONFIG": str(group.folder / "none"),
            "KUBECACHEDIR": str(group.folder / "kubectl-cache"),
        }
        try:
            status = group.spawn("shell", "bash", "-c", script, ROOT, env=env).wait(timeout)
        finally:
            transcript = group.log("shell").read_text(errors="replace")
            print(transcript)
    finally:
        group.close()
    outputs = transcript.split(f"{_NEXT_STEP}\n")[1:]
    assert status == 0, f"this step ended with status {status}:\n{steps[len(outputs) - 1][0]}\n{outputs[-1]}"
    for (commands, shown), printed in zip(steps, outputs, strict=True):
        assert not shown or matches(shown, printed), f"{commands}\nprinted:\n{printed}\nbut the page shows:\n{shown}"


def matches(shown, printed):
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n" for line in _lines(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in _lines(printed)))


def _lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]
