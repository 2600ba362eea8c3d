"""What moves do to large jobs' waits in `moorage replay`, and the work that they cost. No figure here is a timing.

The cluster and the jobs are those of `benchmarks.replay`. Alibaba's list of pods is read too: a share of a GPU counts
as a whole one, and pods without GPUs are left out.
"""

import argparse
import csv
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.command import moorage_command
from benchmarks.replay import write_inputs
from benchmarks.workloads import Object

_HOUR = 3600


def _as_jobs(trace: Path, folder: Path) -> Path:
    with trace.open(newline="") as file:
        rows = list(csv.DictReader(file))
    if "deletion_time" not in rows[0]:
        return trace
    jobs = [
        (row["name"], row["creation_time"], int(row["deletion_time"]) - int(row["scheduled_time"]), row["num_gpu"])
        for row in rows
        if row["scheduled_time"] and int(row["num_gpu"])
    ]
    with (folder / "pods.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("name", "submit", "duration", "gpus"), *jobs])
    return folder / "pods.csv"


def _row(title: str, run: Object, large: int) -> str:
    summary = run["summary"]
    if summary["unfinished"]:
        raise SystemExit(f"{title}: {summary['unfinished']} jobs never ran")
    waits = sorted(job["wait"] / _HOUR for job in run["jobs"] if job["gpus"] >= large)
    lost = summary["gpu_hours_lost"]
    return (
        f"| {title} | {fmean(waits):.2f}, {waits[-1]:.1f} | {summary['waits']['mean'] / _HOUR:.2f} "
        f"| {summary['moves']:,} | {lost:,.0f} ({lost / summary['gpu_hours']:.2%}) |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--racks", type=int, default=11)
    parser.add_argument("--large", type=int, default=32, help="the fewest GPUs of a large job")
    parser.add_argument("--preset", default="batch")
    parser.add_argument("--moves", action="append", type=json.loads, help="arguments of Moves, as JSON; repeats")
    arguments = parser.parse_args()
    print("| Moves | Large jobs' wait in hours: mean, worst | All jobs' mean | Jobs moved | GPU-hours lost |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(_as_jobs(arguments.trace, folder), arguments.racks, folder)
        for args in arguments.moves or [{}, {"after": "10m"}]:
            preset = subprocess.check_output([*moorage_command(), "config", "--preset", arguments.preset, "-o", "json"])
            config = json.loads(preset)
            config["profiles"][0]["pluginConfig"].append({"name": "Moves", "args": args})
            (folder / "config.json").write_text(json.dumps(config))
            inputs = "-f", folder / "nodes.json", "--trace", folder / "jobs.csv", "--config", folder / "config.json"
            played = json.loads(subprocess.check_output([*moorage_command(), "replay", *inputs, "-o", "json"]))
            print(_row(json.dumps(args) if args else "none", played["runs"][0], arguments.large), flush=True)


if __name__ == "__main__":
    main()
