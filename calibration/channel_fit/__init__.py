"""The channel through a panel, fitted to power readings, and its exact optimum."""

from calibration.channel_fit.channel import ChannelFit
from calibration.channel_fit.fit import fit_channel
from calibration.channel_fit.optimum import strongest_signs, strongest_states, weakest_states

__all__ = ["ChannelFit", "fit_channel", "strongest_signs", "strongest_states", "weakest_states"]
