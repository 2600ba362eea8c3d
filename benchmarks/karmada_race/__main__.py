"""Race `moorage fleet run` against the real Karmada with its accurate estimator, on three real members. Linux only.

Each contender gets a fresh hub and the same members, whose pods the real kube-scheduler places. It prints one JSON line
for each kind of change that is timed, and one for each kind of case in cases.py. The exit status is 1 if Moorage leaves
a replica without a node.

contenders:
  moorage          `moorage fleet run`
  karmada          Karmada's controller manager, webhooks, scheduler and an estimator for each member
  karmada-guarded  the same, with the feature gate SchedulingOvercommitProtection

MOORAGE_PEERS is the folder with Karmada's programs and CRDs. Its estimator listens on every address, so run this in a
network namespace that has only loopback:

  unshare --map-root-user --net sh -c 'ip link set lo up && python -m benchmarks.karmada_race'
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from benchmarks.karmada_race.cases import MEMBERS, Case, generate, pool_nodes
from benchmarks.karmada_race.contenders import CONTENDERS, Members
from benchmarks.karmada_race.measures import ROOMY_POOL, count_stranded, time_changes
from benchmarks.race import processor
from moorage.sandbox.cluster import start_sandbox
from moorage.sandbox.contents import READY, of_nodes
from moorage.sandbox.controlplane import ControlPlane
from tests.support import karmada
from tests.support.cluster import Cluster, wait_until


@contextmanager
def _members(cases: Sequence[Case], roomy_nodes: int) -> Iterator[Members]:
    with ExitStack() as stack:

        def start(name: str) -> Cluster:
            objects = [*pool_nodes(ROOMY_POOL, roomy_nodes), *(each for case in cases for each in case.contents[name])]
            nodes = [
                each | {"status": each["status"] | {"conditions": [READY]}}
                for each in objects
                if each["kind"] == "Node"
            ]
            member = Cluster(stack.enter_context(start_sandbox(of_nodes(nodes), None)).plane)
            member.plane.start_scheduler()
            for each in objects:
                if each["kind"] == "Pod":
                    member.create(each)
            return member

        with ThreadPoolExecutor(len(MEMBERS)) as pool:
            members = dict(zip(MEMBERS, pool.map(start, MEMBERS), strict=True))
        yield members


def _clear(members: Members) -> None:
    for member in members.values():
        for kind in ("Deployment", "ReplicaSet"):
            member.call("DELETE", member.path(kind))

    def are_gone() -> bool:
        for member in members.values():
            member.call("DELETE", member.path("Pod") + "?labelSelector=app")
        return not any(member.list("Pod", labelSelector="app") for member in members.values())

    wait_until(are_gone, "the last contender's pods to go", 120)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.karmada_race", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("contenders", nargs="*", metavar="CONTENDER", help="by default, all")
    parser.add_argument("--changes", type=int, default=9, metavar="N", help="of each kind (default: 9)")
    parser.add_argument("--cases", type=int, default=5, metavar="N", help="of each kind (default: 5)")
    parser.add_argument("--nodes", type=int, default=20, metavar="N", help="more in each member, empty (default: 20)")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    args.contenders = args.contenders or list(CONTENDERS)
    if unknown := set(args.contenders) - CONTENDERS.keys():
        parser.error(f"no such contender: {', '.join(sorted(unknown))}")
    if min(args.changes, args.cases, args.nodes) < 1:
        parser.error("--changes, --cases and --nodes must be at least 1")
    if not karmada.has_only_loopback():
        parser.error("Karmada's estimator listens on every address: run this in a network namespace, as --help shows")
    try:
        karmada.KARMADA.folder()
    except pytest.skip.Exception as missing:
        parser.error(str(missing))
    return args


def main() -> None:
    args, falls_short = _arguments(), False
    cases = generate(args.cases, args.seed)
    print(json.dumps({"processor": processor(), "cases": len(cases), "seed": args.seed}), flush=True)
    with _members(cases, args.nodes) as members:
        for name in args.contenders:
            _clear(members)
            with ControlPlane() as plane:
                contender, hub = CONTENDERS[name], Cluster(plane)
                contender.start(hub, members)
                for change, figures in time_changes(contender, hub, members, args.changes).items():
                    print(json.dumps({"contender": name, "change": change, **figures}), flush=True)
                for kind, counts in count_stranded(contender, hub, members, cases).items():
                    print(json.dumps({"contender": name, "case": kind, **counts}), flush=True)
                    falls_short |= name == "moorage" and counts["running"] < counts["asked"]
    if falls_short:
        raise SystemExit("Moorage left a replica without a node")


if __name__ == "__main__":
    main()
