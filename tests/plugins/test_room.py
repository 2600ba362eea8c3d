"""A user's `room`, which no question of the public API reaches."""

from moorage import Plugin, Rejection, Room, load
from moorage.config.settings import load_settings
from moorage.planning.world import InputWorld
from tests.support.builders import node, pod


class Silent(Plugin):
    def filter(self, pod, nodes):
        yield Rejection(nodes.names == "c", "node(s) are mine")


class Counting(Silent):
    def room(self, pod, nodes):
        return Room(2 * (nodes.names != "c"), exact=True)


def room_with(plugin):
    source = load(objects=[node("a", cpu=4), node("b", cpu=1), node("c"), pod("p", cpu=1)])
    unit = InputWorld(source, load_settings(None, None, [plugin])[0], 0, []).engine.units["default/p"]
    room = unit.profile.judge(unit.pods[0]).room(slice(0, 3))
    return room.copies.tolist(), room.exact


def test_a_plugins_room_joins_the_built_in_bounds():
    assert room_with(Counting) == ([2, 1, 0], True)


def test_without_room_a_filter_makes_the_bound_inexact():
    copies, exact = room_with(Silent)
    assert (copies[:2], exact) == ([4, 1], False)
