"""The resources, annotations and labels by which each project speaks of shares."""

from typing import NamedTuple

from moorage.api.node import GPU


class Names(NamedTuple):
    """What one project calls its resources and its annotations, by default."""

    number: str
    memory: str
    percentage: str
    cores: str
    register: str
    assigned: str
    use: str
    avoid: str
    mode: str


OF_VOLCANO = Names(
    "volcano.sh/vgpu-number",
    "volcano.sh/vgpu-memory",
    "volcano.sh/vgpu-memory-percentage",
    "volcano.sh/vgpu-cores",
    "volcano.sh/node-vgpu-register",
    "volcano.sh/vgpu-ids-new",
    "volcano.sh/vgpu-use-gpuuuid",
    "volcano.sh/vgpu-nouse-gpuuuid",
    "volcano.sh/vgpu-mode",
)
OF_HAMI = Names(
    GPU,
    "nvidia.com/gpumem",
    "nvidia.com/gpumem-percentage",
    "nvidia.com/gpucores",
    "hami.io/node-nvidia-register",
    "hami.io/vgpu-devices-allocated",
    "nvidia.com/use-gpuuuid",
    "nvidia.com/nouse-gpuuuid",
    "nvidia.com/vgpu-mode",
)
USE_TYPES, AVOID_TYPES = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
NUMA_BIND, CORDON, CARD_POLICY = "nvidia.com/numa-bind", "hami.io/device-cordon", "hami.io/gpu-scheduler-policy"
GROUP_POLICY = "volcano.sh/vgpu-podgroup-policy"
HAMI_ALONE = (OF_HAMI.memory, OF_HAMI.percentage, OF_HAMI.cores)
"""A pod that requests one of these can run only on HAMi's cards."""
FRACTION, MEMORY, COUNT = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"
GPU_GROUP = "runai-gpu-group"
"""KAI gives the pods on one card the same value of this label."""

REGISTERS = frozenset({OF_VOLCANO.register, OF_HAMI.register})
NODE_ANNOTATIONS = REGISTERS | {CORDON}
POD_ANNOTATIONS = frozenset(
    {FRACTION, MEMORY, COUNT, USE_TYPES, AVOID_TYPES, NUMA_BIND, CARD_POLICY, GROUP_POLICY}
    | {key for each in (OF_VOLCANO, OF_HAMI) for key in (each.assigned, each.use, each.avoid, each.mode)}
)
RESOURCES = frozenset({OF_VOLCANO.number, OF_VOLCANO.memory, *HAMI_ALONE})
"""A pod that requests one of these wants a share."""
UNADVERTISED = frozenset({OF_VOLCANO.percentage, *HAMI_ALONE, "nvidia.com/priority"})
"""No node lists these. They only describe a share."""
