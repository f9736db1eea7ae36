"""Runs a send's transfers on the open link, keeps and shows each round, and says why a link was given up."""

import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from calibration.measure.band import others_remark, survey
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.apps.send.files import PartialCopy
from testbed.apps.send.modes import Mode
from testbed.apps.send.packet_link import PacketLink, PacketRound
from testbed.apps.send.rate_control import MARGIN_DB
from testbed.apps.send.record import FILE, NO_BEAM, SendSettings
from testbed.apps.send.transfer import FEWEST_FUTILE_ROUNDS, Transfer
from testbed.measure import PowerMeter
from testbed.measure.packet_services import ReceivedPackets
from testbed.measure.tone_meter import ToneReceiver
from testbed.rig.live.feed import LiveFeed
from testbed.store.progress import Progress
from testbed.store.run_folder import RunFolder
from testbed.surface.named_patterns import PatternSource, measured_pattern, needs_readings, pattern_on_rig
from testbed.surface.search.verdict import NoEffectError

TRIAL_S = 2.0
"""The trial without the beam is the same transfer, thrown away. It begins no round after this."""
_STAGE_TITLES = {FILE: "Sending (kB)", NO_BEAM: "Trying without the beam (kB)"}

_log = logging.getLogger(__name__)


class SendSession:
    def __init__(
        self,
        link: PacketLink,
        modes: list[Mode],
        source: BinaryIO,
        settings: SendSettings,
        folder: RunFolder,
        feed: LiveFeed,
        progress: Progress,
    ) -> None:
        self._link, self._modes, self._source, self._settings = link, modes, source, settings
        self._folder, self._feed, self._progress = folder, feed, progress
        self._last_rounds: deque[tuple[PacketRound, np.ndarray | None]] = deque(maxlen=FEWEST_FUTILE_ROUNDS)

    def send(self, copy: PartialCopy, beam: PatternSource | None, compare: bool) -> None:
        """Aim the panel, try the link without the beam if asked, and send the file. With no panel, `beam` is None."""
        rig, settings, description = self._link.rig, self._settings, self._link.rig.describe()
        facts = {"rig": description, "tx_gain_db": self._link.hold.tx_gain_db}
        self._feed.show(
            title="Sending a file", rig=description, sample_rate_hz=settings.sample_rate_hz, level_source=rig.rx_name
        )
        if beam is None or not settings.size_bytes:
            self._folder.save(facts)
        else:
            plain = rig.panel.layout.plain_reflector()
            self._show(plain)  # this comes before a search, so that it is the user's pattern that is put back
            pattern = self._pattern_of(beam)
            self._folder.save(facts | {"pattern": rig.panel.layout.pattern_to_hex(pattern)})
            if compare and not np.array_equal(pattern, plain):
                self._show(plain)
                self._transfer(NO_BEAM, lambda start, content: None, patience_s=0.0, most_s=TRIAL_S)
            self._show(pattern)
        if settings.size_bytes:
            self._deliver(copy)

    def _pattern_of(self, beam: PatternSource) -> Pattern:
        if not needs_readings(beam):
            return pattern_on_rig(beam, self._link.rig, self._settings.seed)
        try:
            with PowerMeter(self._link.rig, self._link.hold.tx_gain_db) as meter:
                return np.array(measured_pattern(beam, meter, self._settings.seed)[0])
        except NoEffectError:
            _log.warning("the search found no effect of the panel on this link, so the file goes without a beam")
            return self._link.rig.panel.layout.plain_reflector()

    def _show(self, pattern: Pattern) -> None:
        self._link.hold.borrowed_panel.show(pattern)
        self._feed.show(pattern=pattern)

    def _deliver(self, copy: PartialCopy) -> None:
        if self._transfer(FILE, copy.write, self._settings.patience_s):
            return
        self._link.hold.fall_silent()
        others = others_remark(survey(self._link.rig.service(ToneReceiver)))
        raise MeasurementError(f"{self._why_down()} `ris-testbed doctor` tests each part.{others}")

    def _transfer(
        self, stage: str, write: Callable[[int, bytes], None], patience_s: float, most_s: float = math.inf
    ) -> bool:
        """Send the file through `write`, and return whether every byte arrived."""
        size, sent, lost, air_time_s = self._settings.size_bytes, 0, 0, 0.0
        self._progress(_STAGE_TITLES[stage], 0, math.ceil(size / 1000))
        transfer = Transfer(self._link, self._modes, self._source, size, write)
        for round_, received, row in transfer.rounds(patience_s, most_s):
            self._folder.rows(sync=False).append({"stage": stage, **row})
            self._last_rounds.append((round_, received.snr_db))
            sent, lost = sent + row["packets_sent"], lost + row["packets_lost"]
            air_time_s += row["air_time_s"]
            delivered = size - transfer.bytes_left
            done_kb, size_kb = math.ceil(delivered / 1000), math.ceil(size / 1000)
            self._feed.show(
                **_shown(round_, received),
                esn0_db=row["snr_db"],
                frames_sent=sent,
                frames_lost=lost,
                per=lost / sent,
                goodput_bps=8 * delivered / air_time_s,
                point={"stage": stage, "mode": round_.mode.name},
                values={"delivered (%)": 100 * delivered / size},
                task=_STAGE_TITLES[stage],
                points_done=done_kb,
                points=size_kb,
            )
            self._progress(_STAGE_TITLES[stage], done_kb, size_kb)
        return not transfer.bytes_left

    def _why_down(self) -> str:
        down, slowest = f"the link was down for over {self._settings.patience_s:g} s", self._modes[0]
        remedy = f"check the antennas and the pattern, or raise tx_gain_db from {self._link.hold.tx_gain_db:g} dB."
        heard = [snr_db - round_.mode.level_db for round_, snr_db in self._last_rounds if snr_db is not None]
        if len(heard) < len(self._last_rounds) / 2:
            return f"{down}, and the receiver found next to no frame: {remedy}"
        full_scale_snr_db = np.median(heard, axis=0)
        snr = f"an SNR of {full_scale_snr_db.mean() + slowest.level_db:.1f} dB"
        if not slowest.works_at(full_scale_snr_db - MARGIN_DB):
            needed_db = slowest.needed_snr_db + MARGIN_DB
            return f"{down}. It is too weak, with {snr} where {slowest.name} needs {needed_db:.1f} dB: {remedy}"
        return (
            f"{down}, though {snr} should do, so interference or distortion spoils the packets: change frequency_hz, "
            "lower tx_gain_db, or try another waveform."
        )


def _shown(round_: PacketRound, received: ReceivedPackets) -> dict[str, Any]:
    return {
        "iq": received.snippet,
        "symbols": received.symbols,
        "ideal_symbols": round_.mode.modem.model.points,
        "coded": round_.mode.modem.code is not None,
        "clipped": received.clipped,
        "subcarrier_offsets_hz": received.subcarrier_offsets_hz,
        "subcarrier_snr_db": None if received.subcarrier_offsets_hz is None else received.snr_db,
    }
