"""The OFDM receiver's steps in order, from a capture to equalised payload symbols."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import WORD_SYMBOLS, word_code
from testbed.phy.modem.kernels import TINY, Reals, Singles, peak
from testbed.phy.modem.loss_risk import risk_in_white_noise
from testbed.phy.modem.waveform import Burst, LinkFormat
from testbed.phy.ofdm.acquisition import Acquirer
from testbed.phy.ofdm.channel import equalise, fit_channel, smoothing_basis
from testbed.phy.ofdm.detection import find_training
from testbed.phy.ofdm.header import read_header, write_header
from testbed.phy.ofdm.impairments import fit_impairments, remove_tx_image, with_receiver_terms
from testbed.phy.ofdm.layout import Layout
from testbed.phy.ofdm.tracking import MAX_CLOCK_ERROR, Tracker
from testbed.phy.ofdm.windows import Lock, grids, turn_back

_MIN_HEADER_MATCH = 0.6  # the best words match random cells by about 0.4
_MIN_WORD_ENERGY = 2.0  # over the noise: no header is read below it, and noise that passed for training stays there
_FIRST_SPAN_SAMPLES = 8192  # in which 100 ppm turn the outermost subcarrier by a third of a turn
_SPAN_GROWTH = 4
_WORTH_DECIDING = 0.025  # the phase error that the pilots leave, as a share of the noise: 0.1 dB
_DECISION_PASSES = 2
_SPARE_SAMPLES = 1.5  # by which a window may overhang the capture, for rounding


class Opening(msgspec.Struct, frozen=True):
    """What the training and header symbols tell of a burst."""

    header: int
    payload_cells: int
    loss_risk: float
    tx_image: complex
    channel: IQ
    noise: Singles
    snr: float


class Receiver:
    """For one layout. It keeps nothing between calls."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._acquirer, self._basis = layout, Acquirer(layout), smoothing_basis(layout.centre)
        self._opening_plan = layout.plan(layout.opening_symbols)

    def bursts(self, iq: IQ, link: LinkFormat) -> Iterator[Burst]:
        layout, highest = self._layout, peak(iq)
        offsets_hz = (layout.columns - layout.centre) * (link.sample_rate_hz / layout.subcarriers)
        for start, turn in find_training(iq, 1 / highest, layout.symbol_samples, layout.training_symbols - 1).tolist():
            lock = self._acquirer.lock(iq, highest, int(start), turn)
            if lock is None or (opening := self._read_opening(iq, lock, link)) is None:
                continue
            if burst := self._read_payload(iq, lock, opening, link, offsets_hz):
                yield burst

    def _read_opening(self, iq: IQ, lock: Lock, link: LinkFormat) -> Opening | None:
        layout, plan, centre = self._layout, self._opening_plan, self._layout.centre
        if lock.window_start(0, layout) < -_SPARE_SAMPLES:
            return None
        mixes = with_receiver_terms(lock.mix)
        terms = grids(iq, lock, layout, layout.opening_symbols, mixes)
        grid, known = terms[0], plan.known[: layout.opening_symbols].copy()
        channel, noise, snr = fit_channel(grid[: layout.training_symbols], known, centre, self._basis)
        tracker = Tracker(grid, lock, layout)
        tracker.follow(known, channel, noise, snr)
        header, match, word_energy = read_header(grid, plan.cover, plan.header_cells, channel, noise, word_code())
        if match < _MIN_HEADER_MATCH or word_energy < _MIN_WORD_ENERGY:
            return None
        if (payload_cells := link.payload_symbols(header)) is None:
            return None

        write_header(header, word_code(), plan.header_cells, plan.cover, known)
        tracker.follow(known, channel, noise, snr)
        channel, noise, snr = fit_channel(grid, known, centre, self._basis)
        for term in terms[1:]:
            turn_back(term, tracker.phases, tracker.late, centre)
        lock.mix, tx_image = fit_impairments(terms, mixes, known, channel, noise, centre)
        lock.offset += tracker.offset_left()
        loss_risk = risk_in_white_noise(WORD_SYMBOLS / word_energy)
        return Opening(header, payload_cells, loss_risk, tx_image, channel, noise, snr)

    def _read_payload(self, iq: IQ, lock: Lock, opening: Opening, link: LinkFormat, offsets_hz: Reals) -> Burst | None:
        layout, centre = self._layout, self._layout.centre
        count = layout.burst_symbols(opening.payload_cells)
        if self._overhang(iq, lock, count) > 2 * MAX_CLOCK_ERROR * count * layout.symbol_samples + _SPARE_SAMPLES:
            return None
        plan = layout.plan(count)
        known, cells = plan.known[:count].copy(), plan.payload_cells[: opening.payload_cells]
        write_header(opening.header, word_code(), plan.header_cells, plan.cover, known)
        for span in self._spans(count):
            (grid,) = grids(iq, lock, layout, span, lock.mix[None])
            tracker = Tracker(grid, lock, layout)
            tracker.follow(known, opening.channel, opening.noise, opening.snr)
            lock.offset += tracker.offset_left()
        if self._overhang(iq, lock, count) > _SPARE_SAMPLES:
            return None

        remove_tx_image(grid, opening.tx_image, opening.channel, opening.noise, centre)
        channel, noise, snr = fit_channel(grid, known, centre, self._basis)
        symbols, variances = equalise(grid, plan.cover, cells, channel, noise)
        if tracker.phase_variance * snr > _WORTH_DECIDING:
            expected = known.copy()
            for _ in range(_DECISION_PASSES):
                link.decider.decide(symbols, 1 / snr)
                expected.put(cells, symbols * plan.cover.take(cells))
                tracker.follow(expected, channel, noise, snr, decided=True)
                channel, noise, snr = fit_channel(grid, known, centre, self._basis)
                symbols, variances = equalise(grid, plan.cover, cells, channel, noise)

        channel, noise = channel.take(layout.columns), noise.take(layout.columns)
        sent_level = link.rms_level * math.sqrt(layout.subcarriers / layout.used)
        return Burst(
            opening.header,
            symbols,
            variances,
            round(lock.start),
            cfo_hz=lock.offset * link.sample_rate_hz,
            snr_db=10 * math.log10(snr),
            loss_risk=opening.loss_risk,
            subcarrier_offsets_hz=offsets_hz,
            channel=channel / (lock.mix.item(0) * sent_level),
            subcarrier_snr_db=10 * np.log10(abs(channel) ** 2 / noise + TINY),
        )

    def _spans(self, count: int) -> Iterator[int]:
        """Ever more of the burst's symbols, so that each span's clock keeps the next one's windows in place."""
        span = max(_FIRST_SPAN_SAMPLES // self._layout.symbol_samples, 2 * self._layout.opening_symbols)
        while span < count:
            yield span
            span *= _SPAN_GROWTH
        yield count

    def _overhang(self, iq: IQ, lock: Lock, count: int) -> float:
        """By how many samples the last of `count` windows passes the capture's end."""
        return lock.window_start(count - 1, self._layout) + self._layout.subcarriers - len(iq)
