"""Error rates of a scheme or model across a rig."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from calibration.measure.band import others_remark, survey
from calibration.measure.gain import fit_gain, headroom
from firmware_interface.errors import InputError, MeasurementError, check_whole_number
from firmware_interface.samples import MAX_WAVEFORM_SAMPLES
from testbed.measure.frame_cycle import CYCLE_SAMPLES, FrameCycle, longest_on_air
from testbed.measure.frame_services import FrameReceiver, FrameSender, Reception
from testbed.measure.holding import RigMeasurement
from testbed.measure.modem_parts import ModemParts
from testbed.measure.packet_services import Delivery, PacketReceiver, PacketSender
from testbed.measure.tally import Tally
from testbed.measure.tone_meter import ToneReceiver
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel
from testbed.phy.modem import Modem, Waveform
from testbed.phy.modem.single_carrier import SingleCarrier
from testbed.phy.parts import DEFAULT_WAVEFORM
from testbed.rig import Rig
from testbed.rig.nodes.deploying import deploy

HEADROOM_DB = 6.0
LEVELLING_FRAMES, LEVELLING_SYMBOLS = 4, 4000
"""A reading of Es/N0 has at least both. That is steady to 0.1 dB, and evens out a receiver that errs on some frames."""
TRUSTED_ESN0_DB = (8.0, 20.0)
"""Where every frame is found and noise still outweighs the radios' distortion, so Es/N0 follows the gain."""
LEVELLING_STEPS = 8
BLIND_STEP_DB = 15.0
MOST_PASSES = 16
MOST_REPEATED_SER, MOST_RECURRING_NOISE = 0.01, 0.1
"""Within both, errors recur so seldom in a repeated cycle that an interval is at most about 5% too narrow."""
FEWEST_COMPARED_SYMBOLS = 500
"""They tell the share of the noise that recurs to 0.03."""

_log = logging.getLogger(__name__)


@cache
def _warn_of_offset(sample_rate_hz: float, needed_msps: float) -> None:
    """Once, though a sweep makes a link for every point."""
    _log.warning(
        "at %g MS/s the carrier offset moves part of each frame out of the receiver's band, which adds errors: set "
        "sample_rate_hz to %ge6 or more, or use the profile from `ris-testbed calibrate --only clock`",
        sample_rate_hz / 1e6,
        needed_msps,
    )


class FrameLink(RigMeasurement):
    """Sends frames from a rig's `tx` to its `rx`, and counts their errors. Its `with` block ends in silence.

    `scheme` is a name such as "qpsk", a model folder or a model, and `seed` fixes the payloads. It transmits at
    `tx_gain_db`, else at the gain last set, else at the rig file's, and puts back every gain that it changed. Tuning
    and the panel are the caller's, set through the rig. Outside a block it transmits only during each call, and
    keeps the gains of `aim_at` and `avoid_clipping` for its next calls. `waveform` and `code` are as for `Modem`.
    """

    def __init__(
        self,
        rig: Rig,
        scheme: str | Path | LinkModel,
        payload_bytes: int = 1024,
        seed: int = 0,
        tx_gain_db: float | None = None,
        *,
        waveform: str | Waveform = DEFAULT_WAVEFORM,
        code: str | Code | None = None,
    ) -> None:
        super().__init__(rig, tx_gain_db)
        seed = check_whole_number("seed", seed, 0, 2**128)
        # Each transmitter has frames of its own, so that a receiver never counts another's.
        self._rng = np.random.default_rng(seed if rig.tx_name == "tx" else [seed, *rig.tx_name.encode()])
        # In turn, so that no cycle has the sequence numbers of the one before.
        self._carried_seeds = itertools.count(seed % 2**53 + sum(rig.tx_name.encode()))
        self.modem = Modem(scheme, rig.rx.settings().sample_rate_hz, waveform=waveform, code=code)
        self._payload_bytes = check_whole_number("payload_bytes", payload_bytes, 1, self.modem.max_payload_bytes)
        self._digest = self.modem.model.digest
        self._sender, self._receiver = rig.service(FrameSender), rig.service(FrameReceiver)
        self._tx_parts, self._rx_parts = (ModemParts.of(self.modem, rig, device) for device in ("tx", "rx"))

    def count(self, min_errors: int = 100, max_symbols: int = 1_000_000) -> Tally:
        """Send frames until `min_errors` independent symbol errors are in, or `max_symbols` are sent.

        A symbol is one message, however many uses it takes. Only whole frames are sent. Under a code,
        `min_errors` counts packet errors.
        """
        return sum((reception.tally for _, reception in self.receptions(min_errors, max_symbols)), Tally())

    def receptions(
        self, min_errors: int, max_symbols: int, with_captures: bool = False
    ) -> Iterator[tuple[FrameCycle, Reception]]:
        """`count`, a cycle at a time."""
        if not (min_errors >= 1 and 1 <= max_symbols < math.inf):
            raise InputError(f"min_errors = {min_errors} and max_symbols = {max_symbols} must each be 1 or more")
        frames_left = math.ceil(max_symbols / len(self.modem.messages(bytes(self._payload_bytes), 0)))
        total, most_passes = Tally(), cache(self._most_passes)
        self._deploy()
        while frames_left and total.independent_errors < min_errors:
            may_repeat = not with_captures and total.symbols > 0 and total.ser <= MOST_REPEATED_SER
            passes = most_passes() if may_repeat else 1
            cycle = self._next_cycle(frames_left)
            signal = self._signal(cycle)
            for _ in range(passes):
                with self.hold:
                    if self.hold.is_sending(signal):
                        self.hold.claim()
                    else:
                        self.hold.send(signal)
                    reception = self._receive(cycle, with_captures)
                total, frames_left = total + reception.tally, frames_left - cycle.frames
                yield cycle, reception
                if frames_left < cycle.frames or total.independent_errors >= min_errors:
                    break

    def carry(self, payloads: Sequence[bytes], cycle_samples: int = CYCLE_SAMPLES) -> Delivery:
        """Send payloads of your own across, each with one chance. They may have any length that the modem takes.

        The transmitter is loaded with up to `cycle_samples` at a time. The receiver is told only their lengths.
        """
        check_whole_number("cycle_samples", cycle_samples, 1, MAX_WAVEFORM_SAMPLES)
        if not all(isinstance(payload, bytes | bytearray) for payload in payloads):
            raise InputError("carry takes a list of payloads, each of them bytes: use .encode() or .tobytes()")
        longest = longest_on_air(self.modem, payloads)
        frames = FrameCycle.longest(self.modem, 0, longest, cycle_samples).frames
        sender, receiver = self.rig.service(PacketSender), self.rig.service(PacketReceiver)
        cycles = []
        for first in range(0, len(payloads), frames):
            batch = [bytes(payload) for payload in payloads[first : first + frames]]
            cycle = FrameCycle(next(self._carried_seeds), len(batch), longest)
            with self.hold:
                for node in (sender, receiver):
                    deploy(node, self._digest, self.modem.model.to_bytes)
                sender.prepare(self._digest, self._tx_parts, cycle, batch)
                self.hold.send(sender.play)
                receiver.listen(self._digest, self._rx_parts, cycle, [len(payload) for payload in batch])
            cycles.append(receiver.collect())
        return Delivery(
            [payload for received in cycles for payload in received.payloads],
            [snr_db for received in cycles for snr_db in received.frame_snr_db],
            sum(self.modem.burst_samples(len(payload)) for payload in payloads) / self.modem.sample_rate_hz,
            any(received.clipped for received in cycles),
        )

    def repeat_frames(self, most_frames: int) -> FrameCycle:
        """Inside the `with` block: keep up to so many frames on the air, over and over, for `receive_repeated`."""
        self._deploy()
        cycle = self._next_cycle(check_whole_number("most_frames", most_frames, 1, MAX_WAVEFORM_SAMPLES))
        self.hold.send(self._signal(cycle))
        return cycle

    def receive_repeated(self, cycle: FrameCycle) -> Reception:
        """Receive each frame once of those that `repeat_frames` put on the air, and leave them there."""
        self.hold.claim()
        return self._receive(cycle)

    def avoid_clipping(self) -> float:
        """Lower the receiver's gain for this link if the signal needs it. Returns the gain in dB."""
        with self.hold:
            self.repeat_frames(1)
            return fit_gain(self.hold, self._receiver.level, headroom(HEADROOM_DB))

    def aim_at(self, esn0_db: float) -> float:
        """Give this link the transmit gain for `esn0_db`, or the nearest that the rig allows. Returns it in dB."""
        if not math.isfinite(esn0_db):
            raise InputError(f"esn0_db = {esn0_db} is not a level to aim at: give a number of dB")
        gains_db = replace(self.rig.tx.ranges().gain_db, high=self.rig.tx.highest_gain_db())
        trusted_db = np.clip(esn0_db, *TRUSTED_ESN0_DB)
        frame_symbols = len(self.modem.messages(bytes(self._payload_bytes), 0)) * self.modem.model.uses
        frames = max(LEVELLING_FRAMES, math.ceil(LEVELLING_SYMBOLS / frame_symbols))
        with self.hold as hold:
            hold.fall_silent()
            gain_db, rx_gain_db = hold.tx_gain_db, hold.rx_gain_db
            for _ in range(LEVELLING_STEPS):
                self.avoid_clipping()
                measured_db = self._receive(self.repeat_frames(frames)).tally.esn0_db
                hold.set_rx_gain(rx_gain_db)
                change_db = BLIND_STEP_DB if np.isnan(measured_db) else trusted_db - measured_db
                next_db = gains_db.nearest(gain_db + change_db)
                if not np.isnan(measured_db) and abs(next_db - gain_db) < 2:
                    return hold.set_tx_gain(gains_db.nearest(gain_db + esn0_db - measured_db))
                if next_db == gain_db:
                    break
                gain_db = hold.set_tx_gain(next_db)
            hold.fall_silent()
            raise MeasurementError(
                f"no steady Es/N0 up to tx gain {gain_db:g} dB: check the antennas and the pattern, or raise "
                "max_tx_gain_db. `ris-testbed doctor` tests each part."
                f"{others_remark(survey(self.rig.service(ToneReceiver)))}"
            )

    def _most_passes(self) -> int:
        """How often one cycle may be counted, since an upload over USB takes nearly as long as a capture.

        Its payloads are new trials only while noise causes their errors, for distortion comes back with them. One
        frame that is heard twice, and not counted, tells which it is. It cannot tell of OFDM's rare peaks.
        """
        if self.rig.backend == "simulated" or not (self.hold.is_held and type(self.modem.waveform) is SingleCarrier):
            return 1
        cycle = self.repeat_frames(1)
        first, second = (self._receive(cycle).symbols for _ in range(2))
        if min(first.size, second.size) < FEWEST_COMPARED_SYMBOLS:
            return 1
        sent = self.modem.model.points[cycle.messages(self.modem)[0, : len(first)]]
        recurring = np.vdot(first - sent, second - sent).real
        noise = min(np.linalg.norm(first - sent), np.linalg.norm(second - sent)) ** 2
        return MOST_PASSES if recurring < MOST_RECURRING_NOISE * noise else 1

    def _receive(self, cycle: FrameCycle, with_capture: bool = False) -> Reception:
        reception = self._receiver.receive(self._digest, self._rx_parts, cycle, with_capture)
        rate_hz, spare_share = self.modem.sample_rate_hz, 1 - self.modem.waveform.occupied_band()
        if 0 < spare_share < 1 and (needed_hz := 2 * abs(reception.tally.cfo_hz) / spare_share) > rate_hz:
            _warn_of_offset(rate_hz, math.ceil(needed_hz / 1e5) / 10)
        return reception

    def _deploy(self) -> None:
        for node in (self._sender, self._receiver):
            deploy(node, self._digest, self.modem.model.to_bytes)

    def _next_cycle(self, most_frames: int) -> FrameCycle:
        cycle = FrameCycle.longest(self.modem, int(self._rng.integers(2**53)), self._payload_bytes)
        return replace(cycle, frames=min(cycle.frames, most_frames))

    def _signal(self, cycle: FrameCycle) -> Callable[[], None]:
        return partial(self._sender.send, self._digest, self._tx_parts, cycle)
