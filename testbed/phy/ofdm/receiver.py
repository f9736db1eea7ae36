"""The OFDM receiver's steps in order, from a capture to equalised payload symbols."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import WORD_SYMBOLS, word_code
from testbed.phy.modem.kernels import Reals, peak
from testbed.phy.modem.loss_risk import risk_in_white_noise
from testbed.phy.modem.waveform import Burst, LinkFormat
from testbed.phy.ofdm.acquisition import Acquirer
from testbed.phy.ofdm.channel import SubcarrierFit, equalise, fit_channel, gains_and_snrs
from testbed.phy.ofdm.header import read_header, write_header
from testbed.phy.ofdm.impairments import fit_impairments, remove_tx_image, with_receiver_terms
from testbed.phy.ofdm.interference import find_struck
from testbed.phy.ofdm.layout import Layout
from testbed.phy.ofdm.tracking import MAX_CLOCK_ERROR, PhaseTracker, with_decisions
from testbed.phy.ofdm.windows import OfdmLock, cut_grids, turn_back

_MIN_HEADER_MATCH = 0.6  # the best words match random cells by about 0.4
_MIN_WORD_ENERGY = 2.0  # over the noise: no header is read below it, and noise that passed for training stays there
_FIRST_SPAN_SAMPLES = 8192  # in which 100 ppm turn the outermost subcarrier by a third of a turn
_SPAN_GROWTH = 4
_WORTH_DECIDING = 0.025  # the phase error that the pilots leave, as a share of the noise: 0.1 dB
_SPARE_SAMPLES = 1.5  # by which a window may overhang the capture, for rounding


class Opening(msgspec.Struct, frozen=True):
    """What the training and header symbols tell of a burst."""

    header: int
    payload_cells: int
    loss_risk: float
    tx_image: complex
    known: IQ
    """The cells that those symbols sent."""
    fit: SubcarrierFit


class OfdmReceiver:
    """Receives the bursts of one layout. It keeps nothing between calls."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._acquirer = layout, Acquirer(layout)
        self._opening_plan = layout.plan(layout.opening_symbols)

    def bursts(self, iq: IQ, link: LinkFormat) -> Iterator[Burst]:
        layout = self._layout
        offsets_hz = (layout.columns - layout.centre).astype(np.float64) * (link.sample_rate_hz / layout.subcarriers)
        for lock in self._acquirer.locks(iq, peak(iq)):
            opening = self._read_opening(iq, lock, link)
            if opening and (burst := self._read_payload(iq, lock, opening, link, offsets_hz)):
                yield burst

    def _read_opening(self, iq: IQ, lock: OfdmLock, link: LinkFormat) -> Opening | None:
        layout, plan, centre = self._layout, self._opening_plan, self._layout.centre
        if lock.window_start(0, layout) < -_SPARE_SAMPLES:
            return None
        mixes = with_receiver_terms(lock.mix)
        terms, late = cut_grids(iq, lock, layout, layout.opening_symbols, mixes)
        grid, known = terms[0], plan.known[: layout.opening_symbols].copy()
        tracker = PhaseTracker(grid, late, lock, layout)
        fit = fit_channel(grid[: layout.training_symbols], known, centre)
        tracker.follow(known, fit)
        header, match, energy = read_header(
            grid, plan.scrambling, plan.header_cells, fit.channel, fit.noise, word_code()
        )
        if match < _MIN_HEADER_MATCH or energy < _MIN_WORD_ENERGY:
            return None
        if (payload_cells := link.payload_symbols(header)) is None:
            return None

        write_header(header, word_code(), plan.header_cells, plan.scrambling, known)
        tracker.follow(known, fit)
        for plane in range(1, len(terms)):
            turn_back(terms[plane], tracker.phases, tracker.late, centre)
        lock.mix, tx_image = fit_impairments(terms, mixes, known, fit, centre)
        lock.offset += tracker.offset_left()
        fit = fit_channel(grid, known, centre)
        return Opening(header, payload_cells, risk_in_white_noise(WORD_SYMBOLS / energy), tx_image, known, fit)

    def _read_payload(
        self, iq: IQ, lock: OfdmLock, opening: Opening, link: LinkFormat, offsets_hz: Reals
    ) -> Burst | None:
        layout, centre, fit = self._layout, self._layout.centre, opening.fit
        count = layout.burst_symbols(opening.payload_cells)
        if self._overhang(iq, lock, count) > 2 * MAX_CLOCK_ERROR * count * layout.symbol_samples + _SPARE_SAMPLES:
            return None
        plan = layout.plan(count)
        known, cells = plan.known[:count].copy(), plan.payload_cells[: opening.payload_cells]
        known[: layout.opening_symbols] = opening.known
        for span in self._spans(count):
            terms, late = cut_grids(iq, lock, layout, span, lock.mix[None])
            grid, offset = terms[0], lock.offset
            tracker = PhaseTracker(grid, late, lock, layout)
            tracker.follow(known, fit)
            lock.offset += tracker.offset_left()
        if self._overhang(iq, lock, count) > _SPARE_SAMPLES:
            return None
        if opening.tx_image:
            remove_tx_image(grid, opening.tx_image, fit.channel, fit.noise, centre)

        # Interference is left out of the last estimates, and soft decisions refine the phases where pilots are too few.
        factors, mean_factor = np.full(count, 1, np.float32), 1.0
        if find_struck(grid, known, fit.channel, fit.noise, layout.opening_symbols, factors):
            known[factors > 1], mean_factor = 0, float(factors.mean())
            tracker.follow(known, fit)
        symbols, variances = np.empty(len(cells), np.complex64), np.empty(len(cells), np.float32)
        if tracker.phase_variance * fit.snr > _WORTH_DECIDING:
            fit = fit_channel(grid, known, centre)
            equalise(grid, plan.scrambling, cells, fit.channel, fit.noise, factors, symbols, variances)
            link.decider.decide(symbols, 1 / fit.snr)
            tracker.follow(with_decisions(known, plan.scrambling, cells, symbols, factors), fit, decided=True)
        fit = fit_channel(grid, known, centre)
        equalise(grid, plan.scrambling, cells, fit.channel, fit.noise, factors, symbols, variances)

        channel, snr_db = np.empty(layout.used, np.complex64), np.empty(layout.used, np.float32)
        sent_level = link.rms_level * math.sqrt(layout.subcarriers / layout.used)
        gains_and_snrs(
            fit.channel, fit.noise, layout.columns, 1 / (lock.mix.item(0).real * sent_level), channel, snr_db
        )
        return Burst(
            opening.header,
            symbols,
            variances,
            round(lock.start),
            cfo_hz=(offset + tracker.offset_left()) * link.sample_rate_hz,
            snr_db=10 * math.log10(fit.snr / mean_factor),
            loss_risk=opening.loss_risk,
            subcarrier_offsets_hz=offsets_hz,
            channel=channel,
            subcarrier_snr_db=snr_db,
        )

    def _spans(self, count: int) -> Iterator[int]:
        """Ever more of the burst's symbols, so that each span's clock keeps the next one's windows in place."""
        span = max(_FIRST_SPAN_SAMPLES // self._layout.symbol_samples, 2 * self._layout.opening_symbols)
        while span < count:
            yield span
            span *= _SPAN_GROWTH
        yield count

    def _overhang(self, iq: IQ, lock: OfdmLock, count: int) -> float:
        """By how many samples the last of `count` windows passes the capture's end."""
        return lock.window_start(count - 1, self._layout) + self._layout.subcarriers - len(iq)
