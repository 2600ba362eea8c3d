"""Traces as people and their tools save them."""

import json

import pytest
import yaml

from moorage import InputError
from moorage.manifests.traces import read_trace
from tests.support.builders import document, node, pod_spec, with_metadata

HEAD = "name,submit,duration,gpus\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def trace_of(text):
        (tmp_path / "t").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace("t")

    return trace_of


SAME = {
    "plain": f"{HEAD}a,0,5400,1\nb,86400,90,8\n",
    "published": "job_id,submission_time,duration,num_gpu\r\na,0,5400.0,1\r\nb,86400,90.0,8.0\r\n",
    "UTF-16 with tabs": "Name\tSubmit\tDuration\tGPUs\na\t0\t5400\t1\nb\t86400\t90\t8".encode("utf-16"),
    "a title and gaps": f"March,,,\n\n{HEAD}a,0,5400,1\n,,,\n# a note\n{HEAD}b,86400,90,8",
    "a footer": f"{HEAD}a,0,5400,1\nb,86400,90,8\nTotal,,5490,9\nSource: our logs",
    "decimal commas": "sep=;\nname;submit;duration;gpus\na;0;5.400,0;1\nb;86.400;90,0;8",
    "thousands": f'{HEAD}a,0,"5,400.0",1\nb,"86,400",90,8',
    "units in titles": "name,submit (d),duration_min,gpus\na,0,90,1\nb,1,1.5,8",
    "units in cells": f"{HEAD}a,0,1h30m,1\nb,1 day,00:01:30,8",
    "zones": f"{HEAD}a,2026-03-01T01:00:00+01:00,5400,1\nb,2026-03-02 00:00:00Z,90,8",
    "month first": f"{HEAD}a,3/12/2026 1:00 PM,5400,1\nb,3/13/2026 13:00,90,8",
    "day first": f"{HEAD}a,12/03/26,5400,1\nb,13/03/26,90,8",
    "dots and names": f"{HEAD}a,01.03.2026,5400,1\nb,2-Mar-2026,90,8",
    "start and end": "name,submit,start,end,gpus\na,0,600,6000,1\nb,86400,86400,86490,8",
}


@pytest.mark.parametrize("text", SAME.values(), ids=list(SAME))
def test_a_table_is_read_however_it_was_saved(read, text):
    trace = read(text)

    assert [(job.name, job.submit, job.duration, job.ask.gpus) for job in trace.jobs] == [
        ("a", 0, 5400, 1),
        ("b", 86400, 90, 8),
    ]
    assert trace.warnings == []


def test_amounts_and_unread_columns(read):
    trace = read("name,submit,duration,cpu,memory (GiB),priority,gups\na,0,1,500m,1.5,-3,8\nb,0,1,2.5,2 GB,N/A,8")

    assert [(job.ask.cpu, job.ask.memory, job.ask.priority) for job in trace.jobs] == [
        (500, 3 << 29, -3),
        (2500, 2 * 10**9, None),
    ]
    assert trace.warnings == ["t: these columns are not read: gups"]


SACCT = "JobID|Submit|Elapsed|AllocTRES\n"
REFUSED = {
    "": "t: expected a CSV",
    HEAD: "t: the trace holds no job",
    "name,submit,gpus\na,0,1": "t: line 1: there is no column duration",
    "name,submit,duration,gpus,GPUs\na,0,1,1,2": "t: line 1: there are two columns of gpus",
    f"{HEAD}a,0,1,1\n\nb,0,-5,1": "t: line 4: duration: '-5' is not a number",
    f"{HEAD}a,0,,1": "t: line 2: duration is empty",
    f"{HEAD}a,nan,1,1": "t: line 2: submit: 'nan' is not a time",
    f"{HEAD}a,0,1e99,1": "t: line 2: duration: '1e99' is too many seconds",
    f"{HEAD}a,0,1:30,1": "t: line 2: duration: '1:30' is not a time",
    f"{HEAD}a,0,1,0.5": "t: line 2: gpus: '0.5' is not a whole number",
    f"{HEAD}a,0,1,NaN": "t: line 2: gpus: 'NaN' is not a number",
    f"{HEAD}a,46083.3423611,1,1": "t: line 2: submit looks like a spreadsheet's dates",
    'name,submit,duration,queue\na,0,1,"x\nb,0,1,y': "t: line 2: a quotation mark is not closed",
    f"{HEAD}a,0,1,5,1": "t: line 2: the row has 5 cells",
    f"{HEAD}a,0,1,1\nb,0,1": "t: line 3: the row has 3 cells",
    f"{HEAD}a,0,1,1\nb 0 1 1": "t: line 3: the row has 1 cell",
    f"{HEAD}a,0,1,1\nmy job\nc,0,1,1": "t: line 3: the row has 1 cell",
    f'{HEAD}a,0,"1,234",1': "t: line 2: duration: '1,234' could have decimals or thousands",
    f"{HEAD}a,01/02/2026,1,1": "t: line 2: submit: '01/02/2026' could begin with the day or the month",
    f"{HEAD}a,2026-02-30,1,1": "t: line 2: submit: '2026-02-30' is not a date",
    f"{HEAD}a,2026-02-03,1,1\nb,60,1,1": "t: line 3: submit: '60' is not a date",
    "name,submit,duration,memory\na,0,1,64": "t: line 2: memory: '64' would be bytes",
    "name,submit,duration,gpus,pods\na,0,1,8,3": "t: line 2: 8 GPUs cannot be shared among 3 equal pods",
    "JobID Partition\n----- ---------\n1           gpu": "t: line 1: this does not say when",
    f"{SACCT}1|2026-03-01T00:00:00|00:01:00|billing=8+": "t: line 2: AllocTRES: 'billing=8+' was cut short",
    f"{SACCT}1|2026-03-01T00:00:00|00:01:00": "t: line 2: the row has 3 cells",
}


@pytest.mark.parametrize(("text", "start"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_bad_row_is_refused_with_its_line(read, text, start):
    with pytest.raises(InputError) as refusal:
        read(text)

    assert str(refusal.value).startswith(start)


DAY = "2026-03-01T"
ACCOUNTED = [
    ("JobID", "JobName", "Submit", "Start", "End", "Timelimit", "State", "AllocTRES"),
    (
        "7",
        '"big',
        f"{DAY}00:00:00",
        f"{DAY}01:00:00",
        f"{DAY}03:00:00",
        "1-00:00:00",
        "COMPLETED",
        "cpu=16,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=9G,mem=1.50T,node=2",
    ),
    ("7.batch", "batch", f"{DAY}01:00:00", f"{DAY}01:00:00", f"{DAY}03:00:00", "", "COMPLETED", "cpu=8,node=1"),
    (
        "8_1",
        "a b",
        f"{DAY}00:01:00",
        f"{DAY}00:01:00",
        f"{DAY}00:02:00",
        "30:00",
        "CANCELLED by 5",
        "cpu=1,mem=512M,node=1",
    ),
    ("9", "new", f"{DAY}00:02:00", "None", f"{DAY}00:03:00", "UNLIMITED", "CANCELLED by 5", ""),
    ("10", "old", f"{DAY}00:02:00", f"{DAY}00:03:00", f"{DAY}00:03:00", "UNLIMITED", "CANCELLED by 5", ""),
    ("11_[1-9]", "later", f"{DAY}00:02:00", "Unknown", "Unknown", "10:00", "PENDING", ""),
    (
        "12",
        "late",
        f"{DAY}00:05:00",
        f"{DAY}00:05:00",
        f"{DAY}00:15:10",
        "Partition_Limit",
        "TIMEOUT",
        "gres/gpu:t4=1,node=1",
    ),
]


def aligned(rows):
    widths = [max(map(len, column)) + 1 for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(" ".join(map(str.rjust, row, widths)) + " " for row in ruled)


@pytest.mark.parametrize(
    "text",
    [aligned(ACCOUNTED), *("".join("|".join(row) + end for row in ACCOUNTED) for end in ("\n", "|\n"))],
    ids=["aligned", "-P", "-p"],
)
def test_sacct(read, text):
    trace = read(text)

    jobs = [
        (job.name, job.submit, job.duration, job.estimate, job.ask.gpus, job.ask.memory, job.ask.pods)
        for job in trace.jobs
    ]
    assert jobs == [
        ("7", 0, 7200, 86400, 16, 3 << 39, 2),
        ("8_1", 60, 60, 1800, 0, 1 << 29, 1),
        ("12", 300, 610, None, 1, 0, 1),
    ]
    assert trace.warnings == ["t: job 9 and 2 more: left out, for want of a start or an end"]


def test_sacct_of_an_older_slurm(read):
    (job,) = read(
        "JobID|Submit|ElapsedRaw|TimelimitRaw|NNodes|NCPUS|ReqMem|ReqGRES\n1|1772323200|90|2|2|4|1Gc|gpu:v100:2"
    ).jobs

    assert (job.duration, job.estimate, job.ask.gpus, job.ask.cpu, job.ask.memory) == (90, 120, 4, 4000, 4 << 30)


def finished(name, status, **spec):
    template = {
        "metadata": {"labels": {"job-name": name}},
        "spec": pod_spec("3", nodeSelector={"pool": "batch"}, claims=["gone"]),
    }
    job = document(
        "batch/v1",
        "Job",
        name,
        "lab",
        spec={"template": template, **spec},
        status={"startTime": f"{DAY}01:00:00Z", **status},
    )
    return with_metadata(job, creationTimestamp=f"{DAY}00:00:00Z")


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump])
def test_finished_jobs_keep_their_templates(play, write):
    failed = {"type": "Failed", "status": "True", "lastTransitionTime": f"{DAY}01:00:30Z"}
    items = [
        finished("done", {"completionTime": f"{DAY}01:10:00Z"}, parallelism=5, completions=2),
        finished("runs", {}),
        finished("failed", {"conditions": [failed]}, parallelism=2),
    ]
    nodes = [node("other"), *(node(name, labels={"pool": "batch"}) for name in "ab")]

    result = play(write({"apiVersion": "v1", "kind": "List", "items": items}), *nodes)

    attempts = {
        job.name: [(each.start, each.end, sorted(each.nodes)) for each in job.attempts] for job in result.runs[0].jobs
    }
    assert attempts == {"lab/done": [(0, 600, ["a", "b"])], "lab/failed": [(600, 630, ["a", "b"])]}
    assert result.warnings[0].endswith("job lab/runs: left out, for want of a start or an end")


def test_a_bad_job_is_refused_with_its_field(read):
    with pytest.raises(InputError, match=r"t:1: Job lab/a: spec\.parallelism"):
        read(json.dumps(finished("a", {}, parallelism="many")))
