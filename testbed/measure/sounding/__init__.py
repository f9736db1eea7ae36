"""A wideband sounding: its waveform, the channel estimated from it, and that channel's features."""
