"""`moorage run`, from settings to a running scheduler."""

import logging
from typing import NamedTuple

from moorage.api.config import Configuration, LeaderElection, duration_seconds
from moorage.api.errors import InputError
from moorage.api.pod import DEFAULT_SCHEDULER
from moorage.kube.client import Client
from moorage.kube.connection import Connection
from moorage.kube.lease import LeaderElector
from moorage.live.pulse import Pulse
from moorage.live.scheduler import Scheduler
from moorage.live.service import Address, run_until_complete, serve
from moorage.plugins.registry import Settings

log = logging.getLogger(__name__)
_UPSTREAM_LEASE = ("kube-system", "kube-scheduler")
STUCK_SECONDS = 30


class Lease(NamedTuple):
    namespace: str
    name: str
    timing: LeaderElection

    def elector(self, client: Client) -> LeaderElector:
        timing = self.timing
        return LeaderElector(
            client,
            self.namespace,
            self.name,
            lease_seconds=duration_seconds(timing.lease_duration),
            renew_seconds=duration_seconds(timing.renew_deadline),
            retry_seconds=duration_seconds(timing.retry_period),
        )


def scheduler_lease(configuration: Configuration) -> Lease | None:
    election, names = configuration.leader_election, [profile.scheduler_name for profile in configuration.profiles]
    if not election.leader_elect:
        return None
    lease = Lease(election.resource_namespace or "kube-system", election.resource_name or names[0], election)
    if lease[:2] == _UPSTREAM_LEASE and DEFAULT_SCHEDULER not in names:
        raise InputError(
            f"leaderElection.resourceName: the Lease {'/'.join(_UPSTREAM_LEASE)} is kube-scheduler's. Holding it would"
            f" stop that scheduler while no profile here is {DEFAULT_SCHEDULER}. Choose another name."
        )
    return lease


def run_scheduler(connection: Connection, settings: Settings, seed: int, address: Address | None) -> int:
    lease, limits = scheduler_lease(settings.configuration), settings.configuration.client_connection

    async def main() -> int:
        async with Client(connection, qps=limits.qps, burst=limits.burst) as client:
            log.info("connecting", extra={"server": connection.server, "seed": seed})
            scheduler = Scheduler(client, settings, seed)
            return await serve(scheduler, client, Pulse(STUCK_SECONDS), address, lease.elector if lease else None)

    return run_until_complete(main())
