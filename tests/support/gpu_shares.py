"""Nodes with shared GPUs, and pods that want shares."""

import json

from tests.support.builders import node, pod, running, with_metadata, with_spec
from tests.support.questions import placements

GPU = "nvidia.com/gpu"
VOLCANO_REGISTER, HAMI_REGISTER = "volcano.sh/node-vgpu-register", "hami.io/node-nvidia-register"
_VOLCANO = {"n": "number", "memory": "memory", "percent": "memory-percentage", "cores": "cores"}
_HAMI = {"n": "gpu", "memory": "gpumem", "percent": "gpumem-percentage", "cores": "gpucores"}


def annotated(made, annotations):
    return with_metadata(made, annotations=made["metadata"].get("annotations", {}) | annotations)


def gpu_node(gpus, name="n", memory="16384"):
    return node(name, "64", resources={GPU: gpus}, labels={f"{GPU}.memory": memory})


def volcano_node(*memories, name="n", slots=10, types="AB", more=None):
    cards = [f"GPU-{at},{slots},{each},NVIDIA-{types[at % 2]}100,true,hami-core:" for at, each in enumerate(memories)]
    sums = {"number": 10 * len(cards), "memory": sum(memories), "cores": 100 * len(cards)}
    resources = {f"volcano.sh/vgpu-{key}": amount for key, amount in sums.items()} | (more or {})
    return annotated(node(name, "64", resources=resources), {VOLCANO_REGISTER: "".join(cards)})


def hami_node(*memories, name="n", slots=10, types="AB", **fields):
    cards = [
        {"id": f"GPU-{at}", "count": slots, "devmem": each, "devcore": 100, "type": f"NVIDIA-{types[at % 2]}100"}
        | {"numa": at // 2, "health": True, **fields}
        for at, each in enumerate(memories)
    ]
    return annotated(node(name, "64", resources={GPU: 10 * len(cards)}), {HAMI_REGISTER: json.dumps(cards)})


def volcano(**asked):
    return {f"volcano.sh/vgpu-{_VOLCANO[key]}": amount for key, amount in ({"n": 1} | asked).items()}


def hami(**asked):
    return {f"nvidia.com/{_HAMI[key]}": amount for key, amount in ({"n": 1} | asked).items()}


def fraction(portion, name="p", **spec):
    return annotated(pod(name, **spec), {"gpu-fraction": str(portion)})


def whole(count=1, name="p", **spec):
    return pod(name, resources={GPU: count}, **spec)


def on_group(made, *groups, on="n"):
    labels = {"runai-gpu-group": groups[0]} if len(groups) == 1 else {f"runai-gpu-group/{g}": g for g in groups}
    made = with_metadata(with_spec(made, nodeName=on), labels=labels, uid=made["metadata"]["name"])
    return made | {"status": {"phase": "Running"}}


def reservation(group):
    labels = {"app": "kai-resource-reservation", "runai-gpu-group": group}
    return running(f"gpu-reservation-{group}", "n", resources={GPU: 1}, labels=labels)


def outcome(cluster, pods):
    """A letter for each pod in turn: y if it is placed."""
    named = [with_metadata(each, name=f"p{number}") for number, each in enumerate(pods)]
    on = placements([*cluster, *named])
    return "".join("y" if on[f"p{number}"] else "n" for number in range(len(pods)))


def kai(**annotations):
    return annotated(pod("p"), {f"gpu-{key.replace('_', '-')}": value for key, value in annotations.items()})
