"""Where a cluster keeps the configuration of Kueue and of Volcano, as their own manifests and charts have it."""

from typing import NamedTuple

import msgspec

from moorage.api.documents import Body, map_at
from moorage.api.meta import Object
from moorage.api.queues.kueue import ClusterQueue, KueueConfiguration
from moorage.api.queues.volcano import VolcanoConfiguration, VolcanoQueue


class Home(NamedTuple):
    namespace: str
    name: str
    key: str
    governs: type[Object]
    """It matters only where there are objects of this kind."""

    def holding(self, configuration: Body) -> Body:
        text = msgspec.json.encode({key: value for key, value in configuration.items() if key != "metadata"}).decode()
        metadata = map_at(configuration, "metadata") | {"namespace": self.namespace, "name": self.name}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {self.key: text}}


HOMES: dict[type[Object], Home] = {
    KueueConfiguration: Home("kueue-system", "kueue-manager-config", "controller_manager_config.yaml", ClusterQueue),
    VolcanoConfiguration: Home("volcano-system", "volcano-scheduler-configmap", "volcano-scheduler.conf", VolcanoQueue),
}
