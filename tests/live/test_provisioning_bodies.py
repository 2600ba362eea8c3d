"""The templates that a ProvisioningRequest names must be valid pods."""

from moorage.api.config.arguments import GangArgs
from moorage.api.decoding import convert
from moorage.api.gangs.model import GangKey
from moorage.api.pod import Pod
from moorage.gangs.wanted_room import WantedPod
from moorage.live.provisioning_bodies import order_for
from tests.support.builders import pod
from tests.support.nvidia import from_template


def test_no_container_uses_a_claim_that_the_template_leaves_out():
    user = [{"name": "main", "resources": {"requests": {"cpu": "1"}, "claims": [{"name": "gpu"}]}}]
    wanted = WantedPod(convert(pod("p", containers=user, initContainers=user, **from_template()), Pod), ())
    (template,) = order_for(GangKey(Pod, "default", "g", "g"), "moorage", [wanted], GangArgs()).templates
    spec = template["template"]["spec"]
    assert "resourceClaims" not in spec
    assert [list(each["resources"]) for each in spec["containers"] + spec["initContainers"]] == [["requests"]] * 2
