"""How many devices of each driver a pod needs, for measures of what is left unusable."""

from collections import Counter
from functools import cache

from moorage.devices.model import Option
from moorage.state.devices.devices import Devices
from moorage.state.pods import PodRecord


class WantedDevices:
    def __init__(self, devices: Devices) -> None:
        self._devices, self._driver_of = devices, cache(self._find_driver)

    def of(self, pod: PodRecord) -> Counter[str]:
        """What it holds, or else what each request's first alternative asks for. A part of a device counts as one."""
        devices = self._devices
        if pod.node:
            return Counter(each.driver for each in devices.of_pod(pod))
        specs = filter(None, (claim.spec for claim in devices.claims_of(pod).values()))
        firsts = (each for spec in specs for request in spec.devices.requests for _, each in request.alternatives[:1])
        asked = [(each.device_class_name, each.wanted or 0) for each in firsts]
        asked += ((devices.classes.by_resource[each.resource], each.amount) for each in devices.extended.of(pod))
        wanted = Counter[str]()
        for device_class, count in asked:
            if driver := self._driver_of(device_class):
                wanted[driver] += count
        return wanted

    def _find_driver(self, device_class: str) -> str:
        classes, option = self._devices.classes, Option("", device_class)
        banks = self._devices.banks.local if device_class in classes.by_name else ()
        sorts = (each.sort for bank in banks for each in bank.listed)
        return next((each.driver for each in sorts if classes.matches(option, each) is True), "")
