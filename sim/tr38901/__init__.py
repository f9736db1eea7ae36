"""Outdoor macro-cell channels after 3GPP TR 38.901: rural (RMa) and urban (UMa), with and without line of sight."""

from sim.tr38901.links import DISTANCE_M, FREQUENCY_HZ, Links, draw_links, draw_taps
from sim.tr38901.parameters import SCENARIOS

__all__ = ["DISTANCE_M", "FREQUENCY_HZ", "SCENARIOS", "Links", "draw_links", "draw_taps"]
