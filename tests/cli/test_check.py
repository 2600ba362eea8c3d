"""`--check`, `--accept` and `-o markdown`, on every command that has them."""

import json
import random
from copy import deepcopy

import pytest
from markdown_it import MarkdownIt

from moorage.api.findings import Code, Finding
from moorage.report.findings import comment
from moorage.report.text import Line
from tests.cli.command import answer, deployment, listed, moorage, node, pod
from tests.support.checks import custom, found, planned, replica, stored, with_spec

N1, N2 = stored(node("n1")), stored(node("n2"))
WEB, HUGE = deployment("web", 1), deployment("huge", 2, cpu="64")
DATABASE = custom("Cluster", "orders", instances=3)
QUOTA = stored({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"cpu": "x"}}})
URGENT = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
QUEUED = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "train", "labels": {"kueue.x-k8s.io/queue-name": "team"}},
    "spec": {"suspend": True, "template": {"spec": pod("a", restartPolicy="Never")["spec"]}},
}
BARE = stored(pod("bare", cpu="4", nodeName="n1"))
SCRATCH = replica("web-a", "n1", volumes=[{"name": "tmp", "emptyDir": {}}])
MESHED = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": "default", "labels": {"istio-injection": "enabled"}},
}
WITH_PROXY = replica(
    "old-a", "n1", "old", containers=[{"name": name, "image": "i"} for name in ("main", "istio-proxy")]
)
METRICS = custom("PodMetrics", "a") | {"metadata": {"name": "a", "creationTimestamp": "2025-01-01T00:00:00Z"}}
NO_CLAIMS = QUOTA | {"spec": {"hard": {"persistentvolumeclaims": "0"}}}
CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
INJECTED = ["injection=default/Deployment/web"]


def policy(**spec):
    workloads = [{"apiVersion": "apps/v1", "kind": "Deployment"}]
    return custom("PlacementPolicy", "all", workloads=workloads, **spec) | {"apiVersion": "moorage.dev/v1alpha1"}


def webhook(resource="pods", **selectors):
    rule = {"apiGroups": [""], "operations": ["CREATE"], "resources": [resource]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return head | {"metadata": {"name": "agent"}, "webhooks": [{"name": "a.example.com", "rules": [rule], **selectors}]}


FINDINGS = {
    "all is well": ([WEB], {}, []),
    "pending pods are one finding for their workload": ([HUGE], {}, ["pending=default/Deployment/huge"]),
    "a drain destroys a bare pod": ([N2, BARE], {"drain": ["n1"]}, ["pod-lost=default/Pod/bare"]),
    "and an emptyDir": ([N2, SCRATCH], {"drain": ["n1"]}, ["data-lost=default/Deployment/web"]),
    "a pod that moves is no finding": ([N2, replica("web-a", "n1")], {"drain": ["n1"]}, []),
    "a pod that tolerates its node's loss is never replaced": (
        [N2, replica("web-a", "n1", tolerations=[{"operator": "Exists"}])],
        {"lose": ["n1"]},
        ["never-replaced=default/Deployment/web"],
    ),
    "preemption destroys a bare pod": (
        [BARE, URGENT, pod("a", priorityClassName="urgent")],
        {},
        ["pod-lost=default/Pod/bare"],
    ),
    "an unknown kind with a count": ([DATABASE], {}, ["unplanned=default/Cluster/orders"]),
    "or with only a size": (
        [custom("Cache", "c", resources={"limits": {"cpu": "64"}})],
        {},
        ["unplanned=default/Cache/c"],
    ),
    "one with no sign of pods": ([custom("Certificate", "tls", secretName="tls")], {}, []),
    "one that the dump has": ([stored(DATABASE), WEB], {}, []),
    "one that a manifest leaves as it is": ([stored(DATABASE), DATABASE], {}, []),
    "one that a manifest changes": (
        [stored(DATABASE), custom("Cluster", "orders", instances=9)],
        {},
        ["unplanned=default/Cluster/orders"],
    ),
    "a Job that waits for its queue": ([QUEUED], {}, ["unplanned=default/Job/train"]),
    "a claim beyond its quota": ([NO_CLAIMS, CLAIM], {}, ["refused=default/PersistentVolumeClaim/data"]),
    "a misspelt field": ([with_spec(WEB, nodeSelecter={"a": "b"})], {}, ["misspelt=default/Deployment/web"]),
    "a version that is not served": (
        [WEB | {"apiVersion": "apps/v1beta1"}],
        {},
        ["unsupported=default/Deployment/web"],
    ),
    "an unknown scheduler": ([with_spec(WEB, schedulerName="x")], {}, ["unknown-scheduler=default/Deployment/web"]),
    "a scheduler that has placed a pod": (
        [stored(pod("old", nodeName="n1", schedulerName="x")), with_spec(WEB, schedulerName="x")],
        {},
        [],
    ),
    "a scheduler that a pod only waits for": (
        [stored(pod("old", schedulerName="x")), with_spec(WEB, schedulerName="x")],
        {},
        ["unknown-scheduler=default/Deployment/web"],
    ),
    "a sidecar of unknown size": ([MESHED, WEB], {}, INJECTED),
    "one that a neighbour shows": ([MESHED, WITH_PROXY, WEB], {}, []),
    "a webhook for every pod": ([stored(webhook()), WEB], {}, INJECTED),
    "one that has seen the workload's pods": ([stored(webhook()), replica("a", "n1"), deployment("web", 2)], {}, []),
    "a new one has seen none": ([webhook(), replica("a", "n1"), deployment("web", 2)], {}, INJECTED),
    "one for other objects": ([webhook("services"), WEB], {}, []),
    "one for other pods": ([webhook(objectSelector={"matchLabels": {"app": "db"}}), WEB], {}, []),
    "one for other namespaces": ([webhook(namespaceSelector={"matchLabels": {"team": "a"}}), WEB], {}, []),
    "an unreadable pod in a dump": ([stored(pod("odd", cpu="x", nodeName="n1"))], {}, ["unreadable=default/Pod/odd"]),
    "which cannot hide a manifest's failure": ([N2, stored(pod("odd", cpu="x", nodeName="n1")), WEB], {}, []),
    "as an unreadable quota can": ([QUOTA, WEB], {}, ["unreadable=default/ResourceQuota/q"]),
    "a dump's workload that lacks pods": ([stored(HUGE)], {}, ["pending=default/Deployment/huge"]),
    "is nothing against another manifest": ([stored(HUGE), WEB], {}, []),
    "nor against one that makes no pods": ([stored(HUGE), custom("Certificate", "tls")], {}, []),
    "nor against a class": ([stored(HUGE), URGENT], {}, []),
    "metrics in a dump are no manifest": ([stored(HUGE), METRICS], {}, ["pending=default/Deployment/huge"]),
    "unless a manifest asks for more": (
        [stored(HUGE), deployment("huge", 3, cpu="64")],
        {},
        ["pending=default/Deployment/huge"],
    ),
    "or takes the room that it would have had": (
        [stored(WEB), URGENT, pod("a", cpu="4", priorityClassName="urgent")],
        {},
        ["pending=default/Deployment/web"],
    ),
}


@pytest.mark.parametrize(("objects", "options", "expected"), FINDINGS.values(), ids=list(FINDINGS))
def test_findings(objects, options, expected):
    assert found(planned([N1, *deepcopy(objects)], **options)) == expected


FILES = {
    "an empty file": ({"app.yaml": ""}, ["app.yaml"], ["empty=app.yaml"]),
    "one with only comments": ({"app.yaml": "---\n# Source: a\n---\nnull\n"}, ["app.yaml"], ["empty=app.yaml"]),
    "one in a folder": ({"d/a.yaml": "", "d/b.json": listed(WEB)}, ["d"], ["empty=d/a.yaml"]),
    "a folder with no object": ({"d/values.yaml": "a: 1"}, ["d"], ["empty=d"]),
    "an empty list is an answer": ({"pdb.json": listed()}, ["pdb.json"], []),
    "a subfolder": ({"d/a.json": listed(), "d/x/y/b.json": listed(WEB)}, ["d"], ["unread=d/x"]),
    "one that is given too": ({"d/a.json": listed(), "d/x/b.json": listed(WEB)}, ["d", "./d/x"], []),
    "one without manifests": ({"d/a.json": listed(), "d/x/notes.md": "", "d/.ci/b.yml": "a: 1"}, ["d"], []),
}


@pytest.mark.parametrize(("files", "paths", "expected"), FILES.values(), ids=list(FILES))
def test_files_that_say_nothing_or_are_not_read(tmp_path, monkeypatch, files, paths, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)

    assert found(planned([N1], *paths)) == expected


@pytest.mark.parametrize("command", ["plan", "capacity deploy/web", "resilience", "compare", "fleet plan"])
def test_every_command_fails_on_a_doubt_until_it_is_accepted(tmp_path, command):
    (tmp_path / "nodes.json").write_text(listed(N1, N2))
    objects = [WEB, DATABASE, policy()]
    nodes = "--cluster=eu=nodes.json" if "fleet" in command else "--filename=nodes.json"

    def run(*flags):
        return moorage(*command.split(), nodes, "-f", "-", "--check", *flags, stdin=listed(*objects), cwd=tmp_path)

    failed, accepted = run("-o", "markdown"), run("-o", "json", "--accept", "unplanned=*/orders")

    assert (failed.returncode, accepted.returncode) == (1, 0), failed.stderr + accepted.stdout
    assert failed.stdout.splitlines()[0].endswith("failed, with 1 finding")
    [finding] = json.loads(accepted.stdout)["findings"]
    assert (finding["code"], finding["object"], finding["accepted"]) == ("unplanned", "default/Cluster/orders", True)


def test_each_member_of_a_fleet_is_asked_about_its_scheduler_and_its_mesh(tmp_path):
    (tmp_path / "eu.json").write_text(listed(N1, MESHED, stored(pod("old", nodeName="n1", schedulerName="x"))))
    (tmp_path / "us.json").write_text(listed(N1))
    hub = listed(with_spec(WEB, schedulerName="x"), policy(strategy="Replicate"))

    plan = answer("fleet", "plan", "--cluster=eu=eu.json", "--cluster=us=us.json", "-f-", stdin=hub, cwd=tmp_path)

    found = [(each["code"], each["message"].partition(":")[0]) for each in plan["findings"]]
    assert found == [("injection", "cluster eu"), ("unknown-scheduler", "cluster us")]


def accepting(tmp_path, content, *flags):
    (tmp_path / "accept").write_bytes(content)
    arguments = "plan", "--check", "-f", "-", "--accept-file", "accept", *flags
    return moorage(*arguments, stdin=listed(N1, HUGE, DATABASE), cwd=tmp_path)


def test_only_what_matches_is_accepted(tmp_path):
    done = accepting(tmp_path, b"pending=default/Deployment/hug\nstalled\n", "--accept", "unplanned")

    assert done.returncode == 1
    assert "failed, with 1 finding, besides 1 accepted.\n  pending=default/Deployment/huge\n" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_holds_what_is_accepted_as_people_write_it(tmp_path, encoding):
    text = "# Known\r\n\r\n  pending = '*/huge'  # until the new nodes come\r\nunplanned"

    assert accepting(tmp_path, text.encode(encoding)).returncode == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [(b"pendng", "accept:2: no finding has the code 'pendng' (did you mean pending?)"), (b"pending=", "is empty")],
)
def test_a_mistake_in_what_is_accepted_is_an_error(tmp_path, line, message):
    done = accepting(tmp_path, b"unplanned\n" + line)

    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


PIECES = [
    "`",
    "```",
    "`" * 90,
    "\n",
    "\n\n# h",
    "</details>",
    "<img src=x>",
    "[a](b)",
    "@all",
    "|",
    "\\",
    "**",
    " ",
    "é",
]


@pytest.mark.parametrize("seed", range(30))
def test_in_a_comment_text_stays_text(seed):
    rng = random.Random(seed)

    def text():
        return "MARK".join("".join(rng.choices(PIECES, k=rng.randrange(4))) for _ in range(2))

    findings = [Finding(Code.PENDING, text(), text(), accepted) for accepted in (False, True, False)]
    blocks = MarkdownIt("commonmark").parse(comment("plan", findings, [text()], [Line(text()), Line(text())]))
    tokens = [token for block in blocks for token in block.children or [block]]

    assert {each.type for each in tokens if "MARK" in each.content} == {"code_inline", "fence"}
    assert sum(each.content.count("MARK") for each in tokens) == 9
    assert not {each.type for each in tokens} & {"html_inline", "link_open", "image"}
    assert sum(each.type == "html_block" for each in tokens) == 6


def test_a_comment_fits_whatever_its_input():
    long = "é\x00`" * 3000
    findings = [Finding(Code.PENDING, long, long, bool(number % 2)) for number in range(400)]

    text = comment("plan", findings, [long] * 400, [Line(long)] * 400)

    assert len(text.encode()) < 65_536
    assert text.splitlines()[0].endswith("failed, with 200 findings, besides 200 accepted")
    assert text.endswith("</details>\n")
