"""Simulated rooms with a known optimum, for benchmarks and tests. No search method imports them."""

from testbed.surface.rooms.families import FAMILIES, RoomFamily, room_family
from testbed.surface.rooms.room import Room

__all__ = ["FAMILIES", "Room", "RoomFamily", "room_family"]
