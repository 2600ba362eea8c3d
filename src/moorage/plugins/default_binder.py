"""Binds a pod through its `binding` subresource."""

from moorage.framework.internal_plugin import Binding, InternalPlugin
from moorage.framework.plugin import ApiClient


class DefaultBinder(InternalPlugin):
    name = "DefaultBinder"
    binds_every_pod = True

    async def bind(self, binding: Binding, api: ApiClient) -> None:
        pod = binding.pod
        # With the uid, the server refuses to bind another pod that has taken the name meanwhile.
        metadata = {"name": pod.name, "uid": pod.uid, "annotations": binding.annotations}
        body = {"metadata": metadata, "target": {"kind": "Node", "name": binding.node}}
        await api.call("POST", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/binding", body)
