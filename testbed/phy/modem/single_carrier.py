"""The default waveform: root-raised-cosine pulses on one carrier."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firmware_interface.errors import check_whole_number
from firmware_interface.samples import IQ
from testbed.phy.models import LinkModel
from testbed.phy.modem import framing, pulse
from testbed.phy.modem.head_start import start_compiling_ahead
from testbed.phy.modem.kernels import peak
from testbed.phy.modem.loss_risk import loss_risk
from testbed.phy.modem.receiver import BurstReceiver, find_bursts, may_be_whole
from testbed.phy.modem.waveform import RMS_LEVEL, Burst, LinkFormat, Waveform

MAX_SAMPLES_PER_SYMBOL = 16
_FOUND_FROM_DB = {1: 0.5, 2: -2.0, 3: -3.9, 5: -5.0, 7: -5.5, 13: -7.0}
"""By the repeats of the prefix, the Es/N0 from which about 99 frames in 100 are found."""


@dataclass(frozen=True)
class SingleCarrier(Waveform):
    """The default waveform: one carrier, with a preamble, a header and a pilot in every 32 symbols."""

    samples_per_symbol: int = 2

    def __post_init__(self) -> None:
        checked = check_whole_number("samples_per_symbol", self.samples_per_symbol, 2, MAX_SAMPLES_PER_SYMBOL)
        object.__setattr__(self, "samples_per_symbol", checked)

    def rms_level(self, model: LinkModel) -> float:
        """Less than the usual level for a model so peaky that some payload would then pass full scale."""
        return min(RMS_LEVEL, 1 / (peak(model.points) * pulse.peak_gain(self.samples_per_symbol)))

    def oversampling(self) -> int:
        return self.samples_per_symbol

    def occupied_band(self) -> float:
        return (1 + pulse.ROLLOFF) / self.samples_per_symbol

    def burst_samples(self, payload_symbols: int, link: LinkFormat) -> int:
        count = framing.frame_symbols(payload_symbols, framing.PREFIX_SYMBOLS * _repeats(link))
        return (count + pulse.SPAN_SYMBOLS) * self.samples_per_symbol

    def modulate(self, header: int, symbols: IQ, link: LinkFormat) -> IQ:
        start_compiling_ahead()
        repeats = _repeats(link)
        prefix = framing.PREFIX_SYMBOLS * repeats
        count = framing.frame_symbols(len(symbols), prefix)
        values, scrambling = np.empty(count, np.complex64), np.empty(count, np.complex64)
        framing.lay_out(symbols, prefix, values)
        framing.write_scrambling(header, repeats, scrambling)
        values *= scrambling
        return pulse.shape(values, pulse.transmit_taps(self.samples_per_symbol) * np.float32(link.rms_level))

    def demodulate(self, iq: IQ, link: LinkFormat) -> Iterator[Burst]:
        start_compiling_ahead()
        sps, repeats, receiver = self.samples_per_symbol, _repeats(link), None
        prefix = framing.PREFIX_SYMBOLS * repeats
        gain = math.sqrt(repeats)  # of the detector, which multiplies noise by noise; the header gains more
        for lock in list(find_bursts(iq, peak(iq), sps, repeats)):  # a step at a time keeps its code in cache
            count = link.payload_symbols(lock.header_bits)
            if count is None or not may_be_whole(iq, lock, framing.frame_symbols(count, prefix), sps):
                continue
            if receiver is None or receiver.payload_symbols != count:
                receiver = BurstReceiver(count, link.decider, sps, repeats)
            symbols = np.empty(count, np.complex64)
            if reception := receiver.receive(iq, lock, symbols):
                yield Burst(
                    lock.header_bits,
                    symbols,
                    reception.noise,
                    reception.start_sample,
                    cfo_hz=reception.offset * link.sample_rate_hz / sps,
                    loss_risk=loss_risk(lock.noise / gain, reception.noise / gain, lock.header_margin),
                )


def _repeats(link: LinkFormat) -> int:
    """The fewest repeats of the prefix with which a coded frame is found wherever any code of its rate could work."""
    if not link.coded:
        return 1
    enough = (repeats for repeats, esn0_db in _FOUND_FROM_DB.items() if esn0_db <= link.least_esn0_db)
    return next(enough, max(_FOUND_FROM_DB))
