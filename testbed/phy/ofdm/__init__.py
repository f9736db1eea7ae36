"""OFDM between free-running radios, as a waveform of the modem. See docs/ofdm.md."""

from testbed.phy.ofdm.waveform import Ofdm

__all__ = ["Ofdm"]
