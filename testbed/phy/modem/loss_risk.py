"""How likely a frame was to be lost. Only the header counts: the preamble is still found 2 dB below where it fails.

Noise is always a ratio to the signal. The bounds are the same for every scheme.
"""

import math

from testbed.phy.modem.framing import HEADER_WORDS, WORD_BITS, WORD_SYMBOLS
from testbed.phy.modem.kernels import TINY

_ALLOWANCE = 10 ** (0.5 / 10)  # for the error of the header's phase reference, and of the measured noise
_NEAREST_WORDS = (1 << WORD_BITS) - 2  # every other word but the sent one's negative is orthogonal to it


def risk_in_white_noise(noise: float) -> float:
    """The union bound on a wrong header word."""
    return min(HEADER_WORDS * _NEAREST_WORDS * _overturning(1.0, noise), 1.0)


def loss_risk(preamble_noise: float, equalised_noise: float, header_margin: float) -> float:
    """The lesser of two bounds. `header_margin` is as `read_header` gives it.

    The header is read before the equaliser, so the first counts echoes as noise. That overstates strong echoes on a
    quiet link. The second is the chance that as much noise again would overturn the closest decision.
    """
    return min(risk_in_white_noise(preamble_noise), _overturning(header_margin, equalised_noise))


def _overturning(margin: float, noise: float) -> float:
    """The chance that noise lifts one wrong word's score over the sent word's, which leads by the share `margin`."""
    return math.erfc(margin * math.sqrt(WORD_SYMBOLS / (2 * _ALLOWANCE * noise + TINY))) / 2
