"""A burst modem for free-running radios. See docs/modem.md."""

from testbed.phy.modem.framing import MAX_PAYLOAD_BYTES, MAX_SEQUENCE
from testbed.phy.modem.modem import Frame, Modem

__all__ = ["MAX_PAYLOAD_BYTES", "MAX_SEQUENCE", "Frame", "Modem"]
