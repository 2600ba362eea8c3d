"""Finding topology annotations that would do nothing, which lets a gang spread over the whole cluster in silence."""

from collections.abc import Iterator, Mapping
from typing import Any

from moorage.api.gangs import kueue
from moorage.api.suggestions import closest
from moorage.manifests.documents import Json, to_plain

_NAMES = tuple(
    each.removeprefix(kueue.PREFIX)
    for each in (*sorted(kueue.TOPOLOGY_ANNOTATIONS), kueue.SLICE_SIZE, kueue.JOINT_POD_SETS)
)
# Near enough to pass for slips.
_OTHER_NAMES = tuple(each.removeprefix(kueue.PREFIX) for each in (kueue.GROUP_NAME, kueue.POD_SET))


def idle_on_pod(annotations: Mapping[str, str], path: str = "metadata.annotations") -> Iterator[str]:
    """Of a pod or of its template."""
    for key in annotations:
        if "kueue" in key or "podset" in key:
            meant = closest(key.rpartition("/")[2], _NAMES + _OTHER_NAMES)
            if meant in _NAMES and key != kueue.PREFIX + meant:
                yield f"{path}: {key} is unknown, and ignored; did you mean {kueue.PREFIX}{meant}?"
    if kueue.SLICE_SIZE in annotations and kueue.SLICE_LEVEL not in annotations:
        yield f"{path}: {kueue.SLICE_SIZE} is ignored without {kueue.SLICE_LEVEL}"


def idle_in_workload(json: Json) -> tuple[str, ...]:
    """A misplaced one is no mistake if a pod template has it too, as where a tool annotates everything alike."""
    text = bytes(json)
    if b"kueue" not in text and b"podset" not in text:
        return ()
    mistakes: list[str] = []
    misplaced: list[tuple[str, str]] = []
    effective: set[str] = set()
    for path, marks, reach_pods in _marks(to_plain(json), ()):
        if reach_pods:
            mistakes += idle_on_pod(marks, path)
            effective.update(marks)
        else:
            misplaced += ((path, key) for key in marks if key in kueue.TOPOLOGY_ANNOTATIONS)
    advice = "is ignored here; it belongs in the annotations of a pod template"
    mistakes += (f"{path}: {key} {advice}" for path, key in misplaced if key not in effective)
    return tuple(mistakes)


def _marks(value: Any, path: tuple[str, ...], *, is_of_owner: bool = False) -> Iterator[tuple[str, Any, bool]]:
    """Each map of labels or annotations with its path, and whether pods get it as their annotations."""
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _marks(each, (*path[:-1], f"{path[-1]}[{index}]"))
    elif isinstance(value, dict):
        # The object itself, or the template of a Job.
        spec = value.get("spec")
        is_owner = not path or (isinstance(spec, dict) and "template" in spec)
        for key, item in value.items():
            if key in ("annotations", "labels") and isinstance(item, dict):
                yield ".".join((*path, key)), item, key == "annotations" and not is_of_owner
            else:
                yield from _marks(item, (*path, key), is_of_owner=is_owner and key == "metadata")
