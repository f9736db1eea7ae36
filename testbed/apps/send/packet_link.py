"""Puts rounds of packets on the air back to back, and tells what became of each."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from calibration.measure.gain import MOST_STEPS, PeakWindow, clipping_error, step_gain
from testbed.apps.send.modes import Mode
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.holding import RigMeasurement
from testbed.measure.modem_parts import ModemParts
from testbed.measure.packet_services import PacketReceiver, PacketSender, ReceivedPackets
from testbed.rig import Rig
from testbed.rig.nodes.deploying import deploy

LEVEL_WINDOW = PeakWindow(aim_dbfs=-10, low_dbfs=-20, high_dbfs=-4)
SOUNDING_PACKETS, SOUNDING_SYMBOLS = 4, 1024
"""So many packets, of about so many symbols each, give the first gain and SNR of a transfer."""


@dataclass(frozen=True, eq=False)
class PacketRound:
    """Packets of one length that the transmitter is loaded with together. Each has one chance."""

    mode: Mode
    payloads: list[bytes]

    @property
    def air_time_s(self) -> float:
        modem = self.mode.modem
        return len(self.payloads) * modem.burst_samples(len(self.payloads[0])) / modem.sample_rate_hz

    def full_scale_snr_db(self, received: ReceivedPackets) -> np.ndarray | None:
        return None if received.snr_db is None else received.snr_db - self.mode.level_db


class PacketLink(RigMeasurement):
    """Keeps the receiver's level in range, at no more than the gain that it began with."""

    def __init__(self, rig: Rig, tx_gain_db: float | None, seed: int) -> None:
        super().__init__(rig, tx_gain_db, "file transfer")
        self._sender, self._receiver = rig.service(PacketSender), rig.service(PacketReceiver)
        self._rng = np.random.default_rng(seed)
        # The seeds are taken in turn, so that no cycle has the sequence numbers of the one before.
        self._cycle_seeds = itertools.count(seed + sum(rig.tx_name.encode()))
        self._parts: dict[tuple[Mode, str], ModemParts] = {}

    def _begin(self) -> None:
        self._highest_rx_db = self.hold.rx_gain_db

    def sound(self, mode: Mode) -> np.ndarray | None:
        """Fit the receiver's gain on a few packets of random bytes. Return their SNR at a level of full scale."""
        size = mode.packet_bytes(SOUNDING_SYMBOLS)
        sounding = PacketRound(mode, [self._rng.bytes(size) for _ in range(SOUNDING_PACKETS)])
        cycle = self._prepare(sounding)
        self.hold.send(self._sender.play)
        for _ in range(MOST_STEPS):
            if not self._listen(sounding, cycle):
                break
        return sounding.full_scale_snr_db(self._receiver.collect())

    def send_rounds(
        self, next_round: Callable[[], PacketRound | None]
    ) -> Iterator[tuple[PacketRound, ReceivedPackets]]:
        """Yield each round with what was received of it, until `next_round` gives None with no round under way.

        While one round is on the air the next is modulated, and while that is loaded the first is decoded. So a
        round is asked for before the fate of the one before it is known.
        """

        def prepare_next() -> tuple[PacketRound, FrameCycle] | None:
            return (round_, self._prepare(round_)) if (round_ := next_round()) else None

        captured: PacketRound | None = None
        prepared = prepare_next()
        while prepared or captured:
            if on_air := prepared:
                self.hold.send(self._sender.play)
            if captured:
                yield captured, self._receiver.collect()
            prepared = prepare_next()
            if on_air:
                self._listen(*on_air)
            captured = on_air[0] if on_air else None

    def _prepare(self, round_: PacketRound) -> FrameCycle:
        model = round_.mode.modem.model
        cycle = FrameCycle(next(self._cycle_seeds), len(round_.payloads), len(round_.payloads[0]))
        for node in (self._sender, self._receiver):
            deploy(node, model.digest, model.to_bytes)
        self._sender.prepare(model.digest, self._parts_of(round_.mode, "tx"), cycle, round_.payloads)
        return cycle

    def _listen(self, round_: PacketRound, cycle: FrameCycle) -> bool:
        """Capture a round and adjust the receiver's gain to its level. Return whether the gain was changed."""
        lengths = [len(payload) for payload in round_.payloads]
        level = self._receiver.listen(round_.mode.modem.model.digest, self._parts_of(round_.mode, "rx"), cycle, lengths)
        has_moved = step_gain(self.hold, level, LEVEL_WINDOW, self._highest_rx_db)
        if level.clipped and not has_moved:
            raise clipping_error(self.hold)
        return has_moved

    def _parts_of(self, mode: Mode, device: str) -> ModemParts:
        if (mode, device) not in self._parts:
            self._parts[mode, device] = ModemParts.of(mode.modem, self.rig, device)
        return self._parts[mode, device]
