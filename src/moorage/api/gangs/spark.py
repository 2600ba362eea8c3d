"""A Spark application's driver and executors. The driver creates the executors, so it never waits for them."""

from moorage.api import spark
from moorage.api.gangs.model import GangKey, GangSpec, Membership, rank_of
from moorage.api.gangs.translator import Translator
from moorage.api.pod import Pod

# Executors are spare, and the driver is not: to evict it is to evict them all.
_LED = GangSpec(1, {spark.DRIVER: 1}, spares_preempt=True)
_EACH_ALONE = GangSpec(1, spares_preempt=True)


def member_of(pod: Pod) -> Membership | None:
    meta = pod.metadata
    name, role = meta.labels[spark.APP_NAME], meta.labels.get(spark.ROLE)
    key = GangKey(Pod, meta.namespace, name, name)
    if role == spark.DRIVER:
        return Membership(key, 0, role, _LED, has_leader=True)
    if role != spark.EXECUTOR:
        return None
    # In client mode the driver is no pod of the application, so an executor does not ask for one.
    return Membership(key, max(1, rank_of(pod, spark.EXECUTOR_ID)), role, _EACH_ALONE)


TRANSLATOR = Translator(spark.APP_NAME, (), member_of, lambda _: _LED)
