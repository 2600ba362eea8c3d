"""Writes a folder of ready manifests for each member.

A folder may hold several applications, and a GitOps tool deletes what leaves it. So what may be removed is worked out
from the files themselves: there is no index to lose, or to fall out of step with them.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from moorage.api.documents import NAMESPACE, SECRET, Body, Catalogue, Document, Ref, maps_in
from moorage.api.errors import InputError
from moorage.fleet.control.versions import is_another_version, versioned
from moorage.fleet.control.writes import NEVER_DELETED
from moorage.fleet.decide.claims import claims_of
from moorage.fleet.decide.companions import Companions
from moorage.fleet.decide.handover import is_move
from moorage.fleet.decide.meshes import made_for, service_of
from moorage.fleet.decide.once import may_make_pods
from moorage.fleet.decide.rendering import Contents, is_stand_in
from moorage.fleet.decide.workloads import AUTOSCALING, Workload, makes_pods, read_autoscaler
from moorage.fleet.formats.model import Policy
from moorage.fleet.offline.plan import FleetPlanning
from moorage.manifests.batches import documents_in
from moorage.manifests.documents import to_plain
from moorage.workloads.kinds import kind_for

_LONGEST_NAME = 200
_OWNER_ONLY = 0o600


class Folders:
    """Works out every change as it is built, and makes none. Raises InputError."""

    def __init__(
        self, root: Path, contents: Mapping[str, Contents], planning: FleetPlanning, *, with_secrets: bool, prune: bool
    ) -> None:
        placed = _placed_by(planning)
        with _naming_files(root):
            self._folders = [_Folder(root / member, wanted) for member, wanted in contents.items()]
            for folder in self._folders:
                folder.check_none_is_dropped(planning.planner.unselected)
                folder.check_no_step_is_skipped(planning.planner.workloads.values())
                folder.choose_removals(placed, with_secrets=with_secrets, prune=prune)
            others = (each for each in sorted(root.glob("*/")) if each.name not in contents)
            unseen = [each for each in others if any(map(_is_ours, each.glob("*")))]
            for path in unseen:
                _Folder(path, {}).check_none_starts_afresh(_starting_afresh(planning))
        self.warnings = [f"{each} is left as it was: that cluster is unknown or not in this fleet" for each in unseen]
        self.warnings += (warning for folder in self._folders for warning in folder.warnings)

    def write(self, as_yaml: Callable[[Body], str], removed: Callable[[Path], None]) -> None:
        """Nothing is removed until every member has what it gains."""
        for folder in self._folders:
            with _naming_files(folder.path):
                folder.write(as_yaml)
        for path in (path for folder in self._folders for path in folder.removals):
            with _naming_files(path):
                path.unlink()
            removed(path)


def written_in(root: Path, members: Iterable[str]) -> dict[str, Collection[Ref]]:
    """What earlier runs gave each member. Raises InputError."""
    with _naming_files(root):
        return {name: _Folder(root / name, {}).written for name in members}


class _Placed(NamedTuple):
    """What this input's policies select."""

    settled: set[Ref]
    unsettled: set[Ref]
    """It falls short or is suspended, so the plan is no reason to take it from anywhere."""
    given: Collection[Ref]
    """All that the input holds, selected or not."""
    served: set[Ref]
    """The Services of the workloads that are settled."""


def _placed_by(planning: FleetPlanning) -> _Placed:
    planner = planning.planner
    outcomes = [(ref, each.workload.policy, not each.message) for ref, each in planner.decisions.items()]
    outcomes += [
        (each.document.ref, each.policy, bool(each.clusters) and not each.message) for each in planner.copied()
    ]
    settled = {ref for ref, policy, is_whole in outcomes if is_whole and not policy.conduct.is_suspended}
    served = {each.ref for ref, workload in planner.workloads.items() if ref in settled for each in workload.services}
    return _Placed(settled, {ref for ref, _, _ in outcomes} - settled, planning.hub.objects, served)


def _starting_afresh(planning: FleetPlanning) -> Iterator[Ref]:
    """What has data or must run once, has no leave, and gains replicas that may be meant for another member's."""
    planner, holdings = planning.planner, planning.members.holdings
    gaining: list[tuple[Document, Policy]] = [
        (each.document, each.policy)
        for each in planner.copied()
        if not planning.holders_of(each.document.ref).keys() >= set(each.clusters)
    ]
    for ref, decision in planner.decisions.items():
        count = decision.workload.kind.count
        present = {name: count(found) for name, each in holdings.items() if (found := each.find(ref))}
        if is_move(present, decision.shares):
            gaining.append((decision.workload.document, decision.workload.policy))
    for document, policy in gaining:
        ref = document.ref
        takes_no_ones_place = policy.strategy == "Replicate" and not policy.spread and len(policy.choices) == 1
        kind = kind_for(ref[:2])
        stays = kind.runs_once or kind.runs or claims_of([document.body]) or may_make_pods(document)
        if stays and not (takes_no_ones_place or policy.conduct.failover.stateful):
            yield ref


class _Folder:
    def __init__(self, path: Path, wanted: Contents) -> None:
        if os.path.lexists(path) and not path.is_dir():
            raise _in_the_way(path)
        self.path, self._wanted = path, wanted
        self.removals: list[Path] = []
        self.warnings: list[str] = []
        self._ours, self._paths = Catalogue(), dict[Ref, Path]()
        self._users: list[Document] = []
        self._unclear: list[Path] = []
        """Files of ours that do not hold one object of their own, as after a bad merge."""
        for file in sorted(path.glob("*")):
            documents = _documents_in(file)
            if not _is_ours(file):
                self._users += documents
            elif len(documents) == 1 and (ref := documents[0].ref) not in self._ours:
                self._ours[ref], self._paths[ref] = documents[0], file
            else:
                self._unclear.append(file)
        self._exposing: dict[Ref, list[Ref]] = {}
        for ref, document in self._ours.items():
            if service := service_of(document):
                self._exposing.setdefault(service, []).append(ref)
        self._name_new_files()

    @property
    def written(self) -> Collection[Ref]:
        return self._ours.keys()

    def check_none_is_dropped(self, unselected: Iterable[Document]) -> None:
        """That is what a slip in a policy looks like."""
        for ref in (each.ref for each in unselected if each.ref in self._ours):
            raise InputError(
                f"--out: no policy selects {ref} any more, but there is {self._paths[ref]}. Give it a policy, "
                "or leave it out of the input and withdraw it with --prune. Nothing was written."
            )

    def check_no_step_is_skipped(self, workloads: Iterable[Workload]) -> None:
        """Whoever applies the folders gives a new template to every member at once."""
        for workload in (each for each in workloads if each.policy.conduct.goes_in_steps and not each.kind.runs_once):
            ref, policy = workload.ref, workload.policy
            refs = versioned(ref, self._wanted) if ref in self._ours and ref in self._wanted else []
            if not policy.conduct.canary:
                if refs and is_another_version(self._ours[ref].body, self._wanted[ref]):
                    self.warnings.append(f"{self._paths[ref]} changes at once: only `fleet run` goes one at a time")
                continue
            for each in refs:
                if each in self._ours and is_another_version(self._ours[each].body, self._wanted[each]):
                    raise InputError(
                        f"--out: {self._paths[each]} would change, and {policy.ref} asks for a canary, which only "
                        "`fleet run` does. Remove spec.canary to change every member at once. Nothing was written."
                    )

    def check_none_starts_afresh(self, starting: Iterable[Ref]) -> None:
        """For a member that the plan could not see, and that goes on running what its folder holds."""
        for ref in (each for each in starting if each in self._ours):
            raise InputError(
                f"--out: {ref} would start afresh elsewhere while {self.path.name}, which is unknown or not in this "
                f"fleet, may still run it. Give that cluster, or if it is gone for good delete {self._paths[ref]}. "
                "Nothing was written."
            )

    def choose_removals(self, placed: _Placed, *, with_secrets: bool, prune: bool) -> None:
        unwanted = self._ours.keys() - self._wanted.keys()
        if prune:
            going = unwanted - self._with_belongings(placed.unsettled)
            going -= {ref for ref in placed.given if ref[:2] in NEVER_DELETED}
        else:
            going = unwanted & self._with_belongings(placed.settled & unwanted) - placed.unsettled
            going = {ref for ref in going if ref[:2] not in NEVER_DELETED}
            going = {ref for ref in going if ref in placed.given or service_of(self._ours[ref])}
            going |= self._made_in_vain(placed) - self._with_belongings(placed.unsettled)
        if not with_secrets and (secrets := sorted(ref for ref in going if ref[:2] == SECRET)):
            going.difference_update(secrets)
            self.warnings += (f"{self._paths[ref]} stays: only --secrets changes or removes it" for ref in secrets)
        going -= self._needed_by_others(going - self._made_in_vain(placed), prune)
        emptied = {ref.namespace for ref in going}
        inhabited = {ref.namespace for ref in (*(self._paths.keys() - going), *(each.ref for each in self._users))}
        for ref in (ref for ref in unwanted if ref[:2] == NAMESPACE):
            if ref.name in inhabited:
                going.discard(ref)
            elif ref.name in emptied and is_stand_in(self._ours[ref].body):
                going.add(ref)
        self.removals = sorted([*(self._paths[ref] for ref in going), *(self._unclear if prune else ())])

    def _made_in_vain(self, placed: _Placed) -> set[Ref]:
        """What was made to steer a Service of this input, and would go on mirroring after its policy has stopped."""
        exposing = (ref for service, refs in self._exposing.items() if service in placed.served for ref in refs)
        return {ref for ref in exposing if ref not in self._wanted and made_for(self._ours[ref].body)}

    def write(self, as_yaml: Callable[[Body], str]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        for ref, body in self._wanted.items():
            if ref in self._ours and is_stand_in(body):
                continue
            path = self._paths[ref]
            text = _mark(path.name) + b"\n" + as_yaml(body).encode()
            if ref[:2] == SECRET:
                os.close(os.open(path, os.O_CREAT, _OWNER_ONLY))
                path.chmod(_OWNER_ONLY)  # A checkout or a copy may have widened it.
            if not path.exists() or path.read_bytes() != text:
                path.write_bytes(text)

    def _name_new_files(self) -> None:
        """An object keeps the file that it has. Its name leaves out the group and the case, so it may be taken."""
        taken = set(self._paths.values())
        for ref in sorted(self._wanted.keys() - self._paths.keys()):
            stem = _stem(ref, self._wanted[ref])
            while (path := self.path / f"{stem}.yaml") in taken:
                stem += "_"
            if path in self._unclear:
                self._unclear.remove(path)
            elif os.path.lexists(path):
                raise _in_the_way(path)
            taken.add(path)
            self._paths[ref] = path

    def _with_belongings(self, refs: Iterable[Ref]) -> set[Ref]:
        here = [self._ours[ref] for ref in refs if ref in self._ours]
        return {ref for each in here for ref in (each.ref, *self._belongings(each))}

    def _belongings(self, document: Document) -> Iterator[Ref]:
        """The files that came with it."""
        for each in Companions(document, self._ours).all():
            yield each.ref
            yield from self._exposing.get(each.ref, ())
        autoscalers = self._ours.read_all(AUTOSCALING, document.ref.namespace, read_autoscaler)
        yield from (each.ref for each, spec in autoscalers if spec.scales(document.ref))

    def _needed_by_others(self, going: set[Ref], prune: bool) -> set[Ref]:
        """By what stays. Another application's kinds may be unknown, so any mention of a name counts there."""
        needs = {ref for ref in going if not Companions(self._ours[ref], self._ours).has_pods}
        if not needs:
            return set()
        staying = self._ours.keys() - going - self._wanted.keys()
        others = [*self._users, *(self._ours[ref] for ref in staying)]
        own = [] if prune else [Document(body) for body in self._wanted.values()]
        needed = {ref for each in (*others, *own) for ref in self._belongings(each)}
        mentioned = {(each.ref.namespace, text) for each in others for text in _names_in(each)}
        needed |= {ref for ref in needs if not prune and ref[2:] in mentioned}
        return needs & needed


def _names_in(document: Document) -> Iterator[str]:
    """The values of fields such as `secretName`, or `name` below the metadata."""
    for fields in maps_in([value for key, value in document.body.items() if key != "metadata"]):
        yield from (text for key, text in fields.items() if key.lower().endswith("name") and isinstance(text, str))


def _documents_in(path: Path) -> list[Document]:
    """None if it is not a manifest."""
    if path.suffix in (".yaml", ".yml", ".json") and path.is_file():
        with suppress(InputError, ValueError, RecursionError):
            found = (Document(to_plain(each.json), each.location) for each in documents_in(os.fspath(path)))
            return [each for each in found if _is_an_object(each.body)]
    return []


def _is_an_object(body: object) -> bool:
    match body:
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": str(), **meta}}:
            return isinstance(meta.get("namespace", ""), str)
    return False


def _stem(ref: Ref, body: Body) -> str:
    """kubectl applies a folder in the order of its names, so the number puts what is needed before what needs it."""
    stage = 0 if not ref.namespace else 2 if makes_pods(Document(body)) else 1
    words = "_".join(filter(None, (str(stage), ref.namespace, ref.kind, ref.name)))
    return quote(words.lower(), safe="")[:_LONGEST_NAME]


def _mark(name: str) -> bytes:
    """A file's first line. It names the file, so a copy that someone makes under another name is theirs."""
    return b"# `moorage fleet plan` wrote %s, and will replace or remove it." % os.fsencode(name)


def _is_ours(path: Path) -> bool:
    if path.suffix != ".yaml" or path.is_symlink() or not path.is_file():
        return False
    mark = _mark(path.name)
    with path.open("rb") as file:
        return file.read(len(mark)) == mark


def _in_the_way(path: Path) -> InputError:
    return InputError(f"--out: {path} was not written by Moorage; move it away. Nothing was written.")


@contextmanager
def _naming_files(default: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"--out: {error.filename or default}: {error.strerror}") from None
