"""A burst modem for free-running radios. See docs/modem.md."""

from testbed.phy.modem.frame import Frame
from testbed.phy.modem.modem import Modem
from testbed.phy.modem.packets import MAX_PAYLOAD_BYTES, MAX_SEQUENCE
from testbed.phy.modem.single_carrier import SingleCarrier
from testbed.phy.modem.waveform import RMS_LEVEL, Burst, LinkFormat, Waveform

__all__ = [
    "MAX_PAYLOAD_BYTES", "MAX_SEQUENCE", "RMS_LEVEL", "Burst", "Frame", "LinkFormat", "Modem", "SingleCarrier",
    "Waveform",
]  # fmt: skip
