"""The ADALM-Pluto's nominal ranges. Where a radio can report its own, the driver asks it instead."""

from firmware_interface.settings import Range

STOCK_FREQUENCY_HZ = Range(325e6, 3.8e9, 1)
TX_FREQUENCY_HZ = Range(46_875_001, 6e9, 1)
RX_FREQUENCY_HZ = Range(70e6, 6e9, 1)
SAMPLE_RATE_HZ = Range(521e3, 61.44e6, 1)
TX_GAIN_DB = Range(-89.75, 0, 0.25)
FULL_SCALE_CODES = 2048
"""The codes of its 12-bit converters on each side of zero."""


def rx_gain_db(frequency_hz: float) -> Range:
    """The receiver's gain table changes with the band."""
    if frequency_hz <= 1.3e9:
        return Range(-1, 73, 1)
    return Range(-3, 71, 1) if frequency_hz <= 4e9 else Range(-10, 62, 1)
