"""A mode is a scheme with a code. Its soft bits tell the SNR that it needs, on a flat or a selective channel."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from testbed.phy.codes import CODE_NAMES, Code
from testbed.phy.codes.ldpc import BLOCK_BITS
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.soft_bits import bitwise_losses
from testbed.phy.models.standard import STANDARD_BITS
from testbed.phy.modem import Modem, Waveform
from testbed.phy.modem.coding import code_name, load_optional_code
from testbed.phy.modem.packets import CRC_BYTES
from testbed.phy.modem.waveforms import load_waveform

CURVE_SNR_DB = np.arange(-14.0, 42.0, 2.0)
CURVE_MESSAGES = 8192
"""A scheme's information is simulated at each of these SNRs, with so many messages."""
CODE_RATES = (0.0, 1 / 2, 5 / 6, 1.0)
NEEDED_INFORMATION = (0.05, 0.59, 0.885, 0.9995)
"""At each code rate, a coded bit must carry this much for nine packets in ten to arrive.

The middle two are measured on the LDPC codes.
"""


class Scheme:
    """A model, and the information that each of its bits carries in white noise."""

    def __init__(self, model: LinkModel) -> None:
        self.model = model

    def information(self, snr_db: ArrayLike) -> float:
        """Return what a bit carries, from 0 to 1, as the mean over subcarriers with these SNRs."""
        return float(np.mean(np.interp(np.asarray(snr_db), CURVE_SNR_DB, self._curve)))

    def snr_db_for(self, information: float) -> float:
        return float(np.interp(information, self._curve, CURVE_SNR_DB))

    @cached_property
    def _curve(self) -> np.ndarray:
        model, rng = self.model, np.random.default_rng(0)
        messages = np.arange(CURVE_MESSAGES, dtype=np.int32) % len(model.points)
        noise = rng.normal(scale=0.5**0.5, size=(CURVE_MESSAGES, model.uses, 2)) @ [1, 1j]
        losses = [
            bitwise_losses(model.soft_bits(model.encode(messages) + power**0.5 * noise, power), messages).mean()
            for power in 10 ** (-CURVE_SNR_DB / 10)
        ]
        return np.maximum.accumulate(1 - np.array(losses) / model.bits)


class Mode:
    """A scheme with a code.

    Schemes are sent at different levels, so SNRs are compared as they would be at a level of full scale.
    """

    def __init__(self, scheme: Scheme, modem: Modem) -> None:
        self.modem, self._scheme = modem, scheme
        self.code_rate = modem.code.rate if modem.code else 1.0
        self.bits_per_use = self.code_rate * modem.model.bits / modem.model.uses
        self.level_db = 20 * math.log10(modem.rms_level)
        self._needed_information = float(np.interp(self.code_rate, CODE_RATES, NEEDED_INFORMATION))

    @property
    def name(self) -> str:
        return f"{self.modem.model.name}, {code_name(self.modem.code) if self.modem.code else 'uncoded'}"

    @property
    def needed_snr_db(self) -> float:
        """The SNR at which nine packets in ten arrive on a flat channel."""
        return self._scheme.snr_db_for(self._needed_information)

    def works_at(self, full_scale_snr_db: np.ndarray) -> bool:
        """Whether nine packets in ten would arrive, given one SNR or one for each subcarrier."""
        return self._scheme.information(full_scale_snr_db + self.level_db) >= self._needed_information

    def packet_bytes(self, symbols: int) -> int:
        """Return the size of a payload of about so many symbols that fills one or more whole blocks of the code."""
        model, block_bits = self.modem.model, max(BLOCK_BITS)
        blocks = max(symbols * model.bits // model.uses // block_bits, 1)
        filling = int(blocks * block_bits * self.code_rate / 8) - CRC_BYTES
        return min(max(filling, 1), self.modem.max_payload_bytes)


def list_modes(
    sample_rate_hz: float, waveform: str | Waveform, scheme: str | Path | LinkModel | None, code: str | Code | None
) -> list[Mode]:
    """List the modes, slowest first. None stands for every standard scheme, or every built-in code."""
    schemes = [Scheme(load_model(each)) for each in (STANDARD_BITS if scheme is None else [scheme])]
    codes = [load_optional_code(each) for each in (CODE_NAMES if code is None else [code])]
    waveform = load_waveform(waveform)
    modes = [
        Mode(each, Modem(each.model, sample_rate_hz, waveform=waveform, code=its_code))
        for each in schemes
        for its_code in codes
    ]
    return sorted(modes, key=lambda mode: mode.bits_per_use)
