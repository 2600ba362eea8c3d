"""Where kube-scheduler 1.34 and 1.35 pass over a subrequest that wants all devices.

After the first device of such a subrequest they lose their place, and go on with the request's first subrequest. So
they use it only where that one could have all but one of its count besides. Moorage passes it over on the same nodes,
so that both agree on where a pod may run. Where it does use it, it gives all the devices, which they do not.
"""

from collections.abc import Sequence

from moorage.api.devices import MOST_DEVICES
from moorage.devices.allocator import Allocator
from moorage.devices.model import ALL, Claim, Device, Pick, Request, Usage


def is_affected(claims: Sequence[Claim]) -> bool:
    requests = (request.options for claim in claims for request in claim.requests)
    return any(first.count > 1 and any(each.count == ALL for each in rest) for first, *rest in requests)


def without_passed_over(
    allocator: Allocator, devices: Sequence[Device], usage: Usage, picks: Sequence[Pick]
) -> Allocator | None:
    """For the same claims, less a subrequest of this solution that would be passed over. None if there is none."""
    for number, claim in enumerate(allocator.claims):
        for place, (name, options) in enumerate(claim.requests):
            pick = next(each for each in picks if each.claim == number and each.option in options)
            if pick.option.count != ALL or options[0].count <= 1:
                continue
            rest = Claim((Request(name, (options[0]._replace(count=min(options[0].count, MOST_DEVICES) - 1),)),))
            if (
                Allocator([rest], allocator.matcher)
                .on(devices)
                .solve(usage._replace(taken=usage.taken | 1 << pick.position))
            ):
                continue
            requests, claims = list(claim.requests), list(allocator.claims)
            requests[place] = Request(name, tuple([each for each in options if each != pick.option]))
            claims[number] = claim._replace(requests=tuple(requests))
            return Allocator(claims, allocator.matcher)
    return None
