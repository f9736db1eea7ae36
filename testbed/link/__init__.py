"""Measurements across the link, made through the nodes: received power and error rates."""

from testbed.link.power_meter import PowerMeter

__all__ = ["PowerMeter"]
