"""Makes room for a pod by evicting less important ones."""

from moorage.api.config.arguments import DefaultPreemptionArgs
from moorage.framework.internal_plugin import InternalPlugin, Setup
from moorage.framework.pacing import Paced
from moorage.framework.preemption.victims import Preemption, VictimSearch
from moorage.state.pods import PodRecord


class DefaultPreemption(InternalPlugin):
    name = "DefaultPreemption"
    preempts = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._args = setup.profile.args(DefaultPreemptionArgs)

    def post_filter(self, pod: PodRecord, search: VictimSearch) -> Paced[Preemption]:
        if not pod.may_preempt:
            return Preemption(reason="not eligible due to preemptionPolicy=Never.", keeps_nomination=True)
        if search.policy.awaits_victims(self.cluster.pods_on(search.nominated)) and search.is_still_possible(
            search.nominated
        ):
            return Preemption(
                reason="not eligible due to a terminating pod on the nominated node.", keeps_nomination=True
            )
        args = self._args
        return (yield from search.run(args.min_candidate_nodes_percentage, args.min_candidate_nodes_absolute))
