"""Race Moorage against the real Volcano scheduler, and the real Kueue with kube-scheduler. Linux only.

races:
  speed NODES   gangs of 16, each within a rack, from the contender's start until every pod is bound
  tiers FILE    the tier that each gang of a file of cases reaches; tiers.py describes the format

contenders:
  moorage       `moorage run`, given PodGroups and their pods
  volcano       Volcano's scheduler, given the same, and HyperNodes
  moorage-jobs  `moorage run`, given Indexed Jobs with Kueue's annotation; only for speed
  kueue         Kueue and kube-scheduler, given those Jobs for speed, and pod groups for tiers

contenders.py says how each is configured, and why. MOORAGE_PEERS is the folder with their programs and CRDs.
Each contender prints one JSON line. The exit status is 1 if Moorage is unfinished, uses over a fifth of a rival's CPU,
or reaches a worse tier. Set MOORAGE to race another command than the one installed beside this Python.
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gang_race import speed, tiers
from benchmarks.gang_race.contenders import FOR_SPEED, FOR_TIERS
from benchmarks.race import processor

_SAME_INPUT = {"volcano": "moorage", "kueue": "moorage-jobs"}
_MOST_OF_A_RIVALS_CPU = 0.2


def _race_for_speed(args: argparse.Namespace) -> Iterator[str]:
    """Yields what falls short."""
    nodes, gangs = speed.generate(args.nodes, args.gangs)
    labels, results = {"nodes": args.nodes, "gangs": args.gangs, "processor": processor()}, {}
    for name in args.contenders:
        figures = results[name] = speed.measure(FOR_SPEED[name], nodes, gangs, args.patience)
        if name not in _SAME_INPUT and not figures["finished"]:
            yield f"{name} did not finish"
        if ours := results.get(_SAME_INPUT.get(name, "")):
            figures["moorage_cpu_ratio"] = round(ours["cpu_s"] / figures["cpu_s"], 3)
            if figures["moorage_cpu_ratio"] > _MOST_OF_A_RIVALS_CPU:
                yield f"Moorage used over a fifth of the CPU of {name}"
        print(json.dumps({**labels, "contender": name, **figures}), flush=True)


def _race_for_tiers(args: argparse.Namespace) -> Iterator[str]:
    cases, results = tiers.read_cases(args.file), {}
    for name in args.contenders:
        reached = tiers.play(FOR_TIERS[name], cases)
        figures = tiers.summary(cases, reached, results.get("moorage"))
        results[name] = reached
        if figures.get("better_than_moorage"):
            yield f"Moorage reached a worse tier than {name}"
        print(json.dumps({"cases": len(cases), "contender": name, **figures}), flush=True)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gang_race", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    races = parser.add_subparsers(required=True, metavar="RACE")
    for_speed, for_tiers = races.add_parser("speed"), races.add_parser("tiers")
    for_speed.add_argument("nodes", type=int, metavar="NODES")
    for_speed.add_argument("--gangs", type=int, default=200, metavar="N")
    for_speed.add_argument("--patience", type=float, default=1800, metavar="SECONDS", help="when to stop a contender")
    for_tiers.add_argument("file", type=Path, metavar="FILE")
    for each, race, known in ((for_speed, _race_for_speed, FOR_SPEED), (for_tiers, _race_for_tiers, FOR_TIERS)):
        each.add_argument("contenders", nargs="*", metavar="CONTENDER", help="by default, all")
        each.set_defaults(race=race, known=known)
    args = parser.parse_args()
    if unknown := [name for name in args.contenders if name not in args.known]:
        parser.error(f"unknown contender {unknown[0]!r}: choose from {', '.join(args.known)}")
    # Moorage comes before the rivals that are compared with it.
    args.contenders = [name for name in args.known if name in args.contenders or not args.contenders]
    for program in filter(None, (args.known[name].program for name in args.contenders)):
        if not (folder := os.environ.get("MOORAGE_PEERS")) or not Path(folder, program).is_file():
            parser.error(f"MOORAGE_PEERS must name a folder that holds {program}")
    if "file" in args and not args.file.is_file():
        parser.error(f"{args.file}: no such file")
    if "nodes" in args and (args.gangs < 1 or args.nodes < speed.NODES_FOR_A_GANG * args.gangs):
        parser.error(f"it takes at least one gang, and {speed.NODES_FOR_A_GANG} nodes for each")
    return args


def main() -> None:
    args = _arguments()
    if faults := list(args.race(args)):
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
