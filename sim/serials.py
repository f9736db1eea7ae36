"""The serial numbers of emulated radios."""

from sim.settings import SimSettings


def emulated_serial(settings: SimSettings, radio: int) -> str:
    """`radio` is 0 for the rig's transmitter and 1 for its receiver."""
    return f"emulated-{radio + 1:04}"
