"""The channel through a 1-bit panel, fitted to power readings, and its exact optimum."""

from calibration.channel_fit.channel import ChannelFit
from calibration.channel_fit.fit import fit_channel
from calibration.channel_fit.optimum import strongest_signs, weakest_signs

__all__ = ["ChannelFit", "fit_channel", "strongest_signs", "weakest_signs"]
