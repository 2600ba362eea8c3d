"""What the writers rely on, asked of a real API server."""

import pytest

from moorage.api.documents import Document
from moorage.api.meta import OwnerReference
from moorage.fleet.control.writes import Write, bring_in_step
from moorage.fleet.live.writer import Writer
from moorage.kube.client import ApiError, Client
from moorage.live.pod_groups import schedulers_of
from tests.kube.running import on_a_loop
from tests.support import crds
from tests.support.builders import document

pytestmark = pytest.mark.cluster


def config_map(text):
    return document("v1", "ConfigMap", "copy", "default", data={"text": text})


@pytest.fixture(autouse=True)
def _wiped_config_maps(cluster):
    cluster.create(document("v1", "ConfigMap", "other"))


@on_a_loop
async def test_an_apply_keeps_every_character(cluster, connection):
    text = " ".join(map(chr, [*range(0x100), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF, 0x1F600])) + "\\\x85"
    async with Client(connection) as client:
        await Writer(client).perform(bring_in_step("member", config_map(text), None))
    assert cluster.get("ConfigMap", "copy")["data"]["text"] == text


@on_a_loop
async def test_an_apply_that_is_to_create_overwrites_nothing(cluster, connection):
    cluster.create(config_map("theirs"))
    async with Client(connection) as client:
        with pytest.raises(ApiError, match="409"):
            await Writer(client).perform(bring_in_step("member", config_map("ours"), None))
    assert cluster.get("ConfigMap", "copy")["data"]["text"] == "theirs"


@on_a_loop
async def test_an_apply_with_a_uid_takes_fields_from_others_and_creates_nothing(cluster, connection):
    body = config_map("ours")
    body["metadata"]["uid"] = cluster.create(config_map("theirs"))["metadata"]["uid"]
    write = Write("member", "apply", "v1", Document(body).ref, body)
    async with Client(connection) as client:
        assert (await Writer(client).perform(write))["data"]["text"] == "ours"
        cluster.delete("ConfigMap", "copy")
        with pytest.raises(ApiError, match="409"):
            await Writer(client).perform(write)


@on_a_loop
async def test_an_owner_may_be_cluster_scoped(cluster, connection):
    kind = crds.install_own_crd(cluster)
    uid = cluster.create(document(*kind, "owner", spec={"schedulerName": "ours"}))["metadata"]["uid"]
    async with Client(connection) as client:
        assert await schedulers_of(client, "default", OwnerReference(*kind, "owner", uid)) == {"ours"}
