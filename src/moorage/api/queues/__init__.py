"""Where queues come from: one translator for each project's format."""

from collections.abc import Callable
from typing import Any

from moorage.api.meta import Object
from moorage.api.queues import kai, kueue, volcano
from moorage.api.queues.model import QueueSpec

TRANSLATORS: dict[type[Object], Callable[[Any], QueueSpec]] = {
    kueue.Cohort: kueue.spec_of,
    kueue.ClusterQueue: kueue.spec_of,
    volcano.VolcanoQueue: volcano.spec_of,
    kai.KaiQueue: kai.spec_of,
}
"""By the kinds whose objects are members of the tree."""
QUEUE_KINDS: tuple[type[Object], ...] = (
    kueue.ResourceFlavor,
    *TRANSLATORS,
    kueue.LocalQueue,
    kueue.WorkloadPriorityClass,
    kueue.Workload,
)
"""All that a server may have of queues."""
CONFIGURATIONS: tuple[type[Object], ...] = (kueue.KueueConfiguration, volcano.VolcanoConfiguration)
"""Files that bear on queues, which are read as objects."""
CONFIG_MAPS = {
    "kueue": ("kueue-system", "kueue-manager-config"),
    "volcano": ("volcano-system", "volcano-scheduler-configmap"),
}
"""The namespace and the name under which each project installs its file."""
