"""cluster-autoscaler's ProvisioningRequest, and the PodTemplates that it names."""

from moorage.api.meta import Condition, Model, Object
from moorage.api.pod import Named

MOST_POD_SETS = 32


class RequestedPods(Model, frozen=True):
    pod_template_ref: Named = Named()
    count: int = 0


class RequestSpec(Model, frozen=True):
    pod_sets: tuple[RequestedPods, ...] = ()


class RequestStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class ProvisioningRequest(Object, frozen=True):
    api_version, kind, plural = "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests"
    also_served = ("autoscaling.x-k8s.io/v1beta1",)

    spec: RequestSpec = RequestSpec()
    status: RequestStatus = RequestStatus()

    @property
    def setback(self) -> Condition | None:
        """Why no room is coming. A class that goes on trying says so in `Provisioned`."""
        by_state = {(each.type, each.status): each for each in self.status.conditions}
        states = (("Failed", "True"), ("CapacityRevoked", "True"), ("BookingExpired", "True"), ("Provisioned", "False"))
        return next(filter(None, map(by_state.get, states)), None)


class StoredPodTemplate(Object, frozen=True):
    api_version, kind, plural = "v1", "PodTemplate", "podtemplates"
