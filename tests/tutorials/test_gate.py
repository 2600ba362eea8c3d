"""The guide's CI job, run as GitHub runs it, against a real API server with the reader's rights and no others."""

import os
import re
import subprocess

import pytest
import yaml

from tests.cli.command import SCRIPTS, deployment, listed, moorage, node
from tests.support.checks import custom
from tests.support.tutorials import ROOT, matches

pytestmark = pytest.mark.cluster

BLOCKS = dict(re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/guides/gate.md").read_text(), re.MULTILINE | re.DOTALL))
WORKFLOW = yaml.safe_load(BLOCKS["yaml"])
# GitHub's side: this `gh` keeps the comment, and Moorage is installed already.
TOOLS = {"gh": 'cp "${@: -1}" "$RUNNER_TEMP/comment"', "pipx": "command -v moorage"}


def run_job(folder, reader, base, head):
    """Each side is a map of files. Returns the status of the first step that fails, and the comment."""
    repository, temporary, tools = (folder / name for name in ("repository", "temporary", "tools"))
    for each in (repository / "deploy", temporary, tools):
        each.mkdir(parents=True)
    for name, script in TOOLS.items():
        (tools / name).write_text(f"#!/bin/bash\n{script}\n")
        (tools / name).chmod(0o755)
    path = os.pathsep.join(map(str, [tools, SCRIPTS, os.environ["PATH"]]))
    env = {"PATH": path, "HOME": str(folder), "RUNNER_TEMP": str(temporary)}

    def bash(script, **variables):
        argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        return subprocess.run(argv, cwd=repository, env=env | variables, timeout=120).returncode

    for files in (base, head):
        assert bash("git init -q; rm -f deploy/*") == 0
        for name, text in ({".moorage-accept": ""} | files).items():
            (repository / name).write_text(text)
        assert bash("git add -A; git -c user.name=ci -c user.email=ci@example.com commit -qm change") == 0
    status = 0
    for step in WORKFLOW["jobs"]["check"]["steps"]:
        if "run" in step and (not status or "if" in step):
            given = {name: reader if "secrets." in value else "1" for name, value in step.get("env", {}).items()}
            failed = bash(step["run"], **given)
            status = status or failed
    return status, (temporary / "comment").read_text()


def test_the_job_gates_pull_requests(own_cluster, tmp_path):
    plane, web = own_cluster.plane, deployment("web", 3)
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
    claim["spec"] = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": "pv",
    }
    plane.kubectl("apply", "-f", "-", stdin=listed(node("n1"), web, claim))
    plane.kubectl("patch", "node", "n1", "-p", '{"spec": {"taints": []}}')
    plane.kubectl("apply", "-f", "-", stdin=moorage("install", "--reader").stdout)
    for command in BLOCKS["bash"].splitlines()[1:]:
        plane.kubectl(*command.split()[1:])
    token = plane.kubectl("-n", "kube-system", "create", "token", "moorage-ci").strip()
    reader = plane.write_kubeconfig("reader", {"token": token}).read_text()
    base = {"deploy/web.json": listed(web), "deploy/claim.json": listed(claim)}
    orders = custom("Cluster", "orders", instances=3) | {"apiVersion": "postgresql.cnpg.io/v1"}
    with_orders = base | {"deploy/orders.yaml": yaml.safe_dump(orders)}
    pull_requests = {
        "grows": (base | {"deploy/web.json": listed(deployment("web", 4))}, 0, "### ✅ ... passed"),
        "grows too much": (base | {"deploy/web.json": listed(deployment("web", 5))}, 1, "...\n- **pending** ..."),
        "adds a database": (with_orders, 1, BLOCKS["markdown"]),
        "and accepts it": (with_orders | {".moorage-accept": BLOCKS["text"]}, 0, "### ✅ ... 1 accepted finding"),
        "drops a claim": ({"deploy/web.json": listed(web)}, 1, "...\n- **data-lost** ..."),
        "is broken": (base | {"deploy/web.json": "{"}, 2, "### ❌ ... no answer..."),
    }

    for name, (head, expected, shown) in pull_requests.items():
        status, comment = run_job(tmp_path / name, reader, base, head)

        assert status == expected, f"{name}:\n{comment}"
        assert matches(f"{shown}\n...", comment), f"{name}:\n{comment}"
