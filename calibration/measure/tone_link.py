"""A tone across the link: placed where the band is quiet, proven to be the rig's own, and read."""

import math
from collections.abc import Callable

import numpy as np

from calibration.measure import band
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.gain import UNCLIPPED, PeakLevel, clipping_error, step_gain
from calibration.measure.hold import Hold
from calibration.measure.listener import SCAN_SAMPLES, Heard, Scan, ToneListener
from calibration.measure.reading_checks import ReadingChecks, tuning_of
from calibration.measure.spectra import BLOCK
from calibration.measure.tone import PERIOD, TONE_AMPLITUDE, TONE_CYCLES, ToneReading, segment_samples, tone
from firmware_interface.errors import MeasurementError
from firmware_interface.samples import IQ

MAX_CLOCK_OFFSET_PPM = 60
SCOUT_CYCLES = (305, -713, 881, -431, 1145, 177, -1009, 657, -241)
"""Where each attempt first sends the tone. None is a place where it can stay, so it always has to move."""
FAR_SCOUT_CYCLES = 1393
"""Either way from the carrier, to reach a receiver whose band the clocks have moved."""
QUICK_SCAN_SAMPLES = 4096
"""The length of the first attempt's scans, which is enough unless the tone is faint."""
ATTEMPTS_ON_ONE_PATTERN = 3
READING_ATTEMPTS = 40
MOST_PROOFS = 2
"""A doubt that outlasts them is the rig's own, such as its phase noise. One could have met a carrier's start."""
UNHEARD_S = 0.5
"""After this long without hearing the tone, a null is checked against the tone's having gone."""


class ToneNotHeardError(MeasurementError):
    """No line followed the transmitter's tone."""


class ToneLink:
    """Use `find` first, inside the hold's block. A reading is of the rig's own tone, or it raises.

    A `marked` tone lets every reading be checked by itself. Measurements that need a pure tone use `confirm`.
    """

    def __init__(self, hold: Hold, listener: ToneListener, marked: bool) -> None:
        self.hold, self._listener, self._marked = hold, listener, marked
        self._amplitude, self._cycles = TONE_AMPLITUDE, TONE_CYCLES
        self._distort: Callable[[IQ], IQ] | None = None
        self._checks = ReadingChecks(marked)
        self.farthest_cycles = PERIOD
        """The tone is placed no further than this from the transmitter's carrier."""
        self.shares_with: ToneLink | None = None
        """Another receiver's link. Its tone is used if that suits this one too, which spares a change of waveform."""
        self.tone_hz = 0.0
        """Where the receiver hears the tone."""
        self.sent_hz = 0.0
        """From the transmitter's carrier to the tone."""
        self.quiet: Scan
        """The band with the transmitter off."""

    @property
    def rounding_power(self) -> float:
        """The noise that the step between the receiver's sample values adds."""
        return self._checks.rounding_power

    def send(self, amplitude: float, distort: Callable[[IQ], IQ] | None = None) -> None:
        self._amplitude, self._distort = amplitude, distort
        self._transmit()

    def find(self, prepare: Callable[[], object] = lambda: None) -> None:
        """Learn where the clocks put the tone, and move it to a quiet place. A null is looked past with other patterns.

        `prepare` may set the gains each time a trial tone is on the air.
        """
        rng = np.random.default_rng(0)
        self._obstacle, self._unusable_offset = "", math.inf
        with borrowed_panel(self.hold.panel_if_any) as show:
            for attempt, scout_cycles in enumerate(SCOUT_CYCLES):
                self._scan_samples = SCAN_SAMPLES if attempt else QUICK_SCAN_SAMPLES
                if attempt >= ATTEMPTS_ON_ONE_PATTERN and self.hold.panel_if_any:
                    show(self.hold.panel.layout.random_pattern(rng))
                if self._settle(self._scout(scout_cycles, attempt, prepare)):
                    return
        self._transmit()  # a caller that goes on finds the tone where it was
        raise MeasurementError(self._obstacle) if self._obstacle else self._not_heard()

    def find_again(self) -> None:
        """As `find`, but the rx gain is put back, since the caller compares the readings before and after."""
        gain_db = self.hold.rx.settings().gain_db
        try:
            self.find()
        finally:
            self.hold.set_rx_gain(gain_db)

    def read(self, samples: int, parts: int = 1) -> list[ToneReading] | None:
        """At least half of `parts` readings of `samples` each, from one capture. None if it clipped."""
        proofs = 0
        for attempt in range(1, READING_ATTEMPTS + 1):
            self.hold.claim()
            heard = self._listener.read(samples, parts, self.tone_hz)
            if tuning_of(heard.settings) == self._rx_tuning:
                if heard.clipped:
                    return None
                readings = self._checks.free_of_bursts(heard, samples)
                if 2 * len(readings) < parts:
                    if attempt != READING_ATTEMPTS // 2:  # halfway, try another place: the noise may be a neighbour's
                        continue
                elif proofs and readings[-1].is_off_centre:  # a reading tells the frequency better than a scan
                    self.tone_hz = readings[-1].frequency_hz
                    continue
                elif proofs >= MOST_PROOFS or not self._is_doubtful(readings[-1], samples, heard):
                    self._learn_from(readings[-1], heard.time_s, proofs >= MOST_PROOFS)
                    return readings
            self.find_again()
            proofs += 1
        raise MeasurementError(
            f"another signal drowned the tone in {READING_ATTEMPTS} captures in a row. Wi-Fi shares this band: switch "
            "it off or change frequency_hz, or raise tx_gain_db. If `ris-testbed doctor` hears nothing else, the "
            "radios' own phase noise is extreme."
        )

    def accept(self, heard: Heard, samples: int) -> ToneReading | None:
        """A reading that was made elsewhere, if it passes every check of `read`. A doubtful one is left to `read`."""
        if heard.clipped or tuning_of(heard.settings) != self._rx_tuning:
            return None
        readings = self._checks.free_of_bursts(heard, samples)
        if not readings or self._is_doubtful(readings[0], samples, heard):
            return None
        self._learn_from(readings[0], heard.time_s, is_proven=False)
        return readings[0]

    def confirm(self) -> None:
        """Raise if another signal has come onto the tone's place since it was found. Ends silent."""
        self._scan_in_silence()
        place = np.array([self._cycles])
        if band.quiet_place(place, self.tone_hz / self._rx_tuning[1] - self._cycles / PERIOD, self.quiet) is None:
            raise MeasurementError(
                f"another signal came onto the tone during the measurement: repeat it.{band.others_remark(self.quiet)}"
            )

    def _transmit(self) -> None:
        waveform = tone(self._amplitude, self._cycles, self._marked)
        self.hold.transmit(self._distort(waveform) if self._distort else waveform)

    def _scan(self) -> Scan:
        while (scan := self._listener.scan(self._scan_samples)).level.clipped:
            lower_gain(self.hold)
        self._checks.note_noise(scan.settings, scan.floor * BLOCK)
        self._checks.note_sample_step(scan.sample_step)
        return scan

    def _scan_in_silence(self) -> None:
        self.hold.fall_silent()
        self.quiet = self._scan()

    def _scout(self, cycles: int, attempt: int, prepare: Callable[[], object]) -> list[tuple[float, float, Scan]]:
        """Where the transmitter's carrier seems to be heard, as (power, cycles a sample, the band in silence)."""
        tuned, rx_tuned = self.hold.tx.settings(), self.hold.rx.settings()
        self._rate_ratio = tuned.sample_rate_hz / rx_tuned.sample_rate_hz
        farthest = 1e-6 * MAX_CLOCK_OFFSET_PPM * tuned.frequency_hz / rx_tuned.sample_rate_hz
        trials = [cycles]
        if attempt or farthest + abs(cycles) / PERIOD > band.HEARD_BAND:
            trials += [sign * (FAR_SCOUT_CYCLES - 48 * attempt) for sign in (1, -1)]
        seen = []
        for trial in trials:
            self.hold.transmit(tone(self._amplitude, trial))
            prepare()
            sending = self._scan()
            self._scan_in_silence()
            if line := band.new_line(sending, self.quiet):
                power = line[1] / 10 ** ((self.hold.tx_gain_db + sending.settings.gain_db) / 10)
                seen.append((power, line[0] - trial / PERIOD * self._rate_ratio, self.quiet))
        return seen

    def _settle(self, sightings: list[tuple[float, float, Scan]]) -> bool:
        """Move the tone to its place. Only the rig's own line follows, unlike images, leakage and other signals."""
        if not sightings:
            return False
        _, offset, quiet = max(sightings, key=lambda sighting: sighting[0])
        places = band.usable_places(offset)
        places = places[abs(places) <= self.farthest_cycles]
        if not len(places):
            if abs(offset - self._unusable_offset) < 1 / BLOCK:  # seen twice, so it is no stray line
                self._obstacle = self._bands_apart(offset)
            self._unusable_offset = offset
            return False
        shared = places[places == self.shares_with._cycles] if self.shares_with else places[:0]
        cycles = band.quiet_place(shared, offset, quiet) if len(shared) else None
        if cycles is None and (cycles := band.quiet_place(places, offset, quiet)) is None:
            self._obstacle = f"other signals leave no quiet place for the tone.{band.others_remark(quiet)}"
            return False
        self.hold.transmit(tone(self._amplitude, cycles, self._marked))
        sending = self._scan()
        line = band.new_line(sending, self.quiet)
        if line is None or abs(line[0] - offset - cycles / PERIOD * self._rate_ratio) > 1 / BLOCK:
            return False
        self._cycles, self._tx_settings, self._rx_tuning = cycles, self.hold.tx.settings(), tuning_of(sending.settings)
        self.sent_hz = cycles / PERIOD * self._tx_settings.sample_rate_hz
        self.tone_hz, self._heard_s = line[0] * sending.settings.sample_rate_hz, sending.time_s
        if self._distort:
            self._transmit()
        return True

    def _is_doubtful(self, reading: ToneReading, samples: int, heard: Heard) -> bool:
        moved_bins = (reading.frequency_hz - self.tone_hz) / heard.settings.sample_rate_hz * segment_samples(samples)
        if self._checks.suggest_another_line(reading, moved_bins):
            return True
        if reading.detected:
            return False
        return heard.time_s > self._heard_s + UNHEARD_S or self.hold.tx.settings() != self._tx_settings

    def _learn_from(self, reading: ToneReading, time_s: float, is_proven: bool) -> None:
        if reading.detected:
            self.tone_hz, self._heard_s = reading.frequency_hz, time_s
            if is_proven:
                self._checks.note_own_skirt(reading)

    def _bands_apart(self, offset: float) -> str:
        tuned = self.quiet.settings
        offset_hz = offset * tuned.sample_rate_hz
        return (
            f"the receiver hears the transmitter's carrier {offset_hz / 1e3:+.0f} kHz "
            f"({1e6 * offset_hz / tuned.frequency_hz:+.0f} ppm) from its own, so at {tuned.sample_rate_hz / 1e6:g} "
            "MS/s their bands hardly overlap: raise sample_rate_hz, and check each radio's xo_correction and the "
            "reference of any converter"
        )

    def _not_heard(self) -> ToneNotHeardError:
        return ToneNotHeardError(
            f"no signal: the receiver hears no tone at tx gain {self.hold.tx_gain_db:g} dB. Check the antennas and "
            "cables, shorten the path, or raise the gain (tx_gain_db, up to max_tx_gain_db)."
            f"{band.others_remark(self.quiet)}"
        )


def lower_gain(hold: Hold) -> None:
    """Lower the rx gain after a capture that clipped. Raises ClippingError if it can go no lower."""
    if not step_gain(hold, PeakLevel(0.0, clipped=True), UNCLIPPED):
        raise clipping_error(hold)
