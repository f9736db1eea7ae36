"""Sends a file's bytes round by round, and what was lost again, until all have arrived or the link is given up."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from testbed.apps.send.files import read_span
from testbed.apps.send.modes import Mode
from testbed.apps.send.packet_link import PacketLink, PacketRound
from testbed.apps.send.rate_control import RateControl
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.packet_services import ReceivedPackets

LEAST_USEFUL_SHARE = 0.1
"""A link that delivers less than this share of a round's packets counts as down, or it could crawl on for days."""
FEWEST_FUTILE_ROUNDS = 8
"""So many rounds must fail before a link is given up, however slow the host, so that slower modes have a turn."""
SILENT_WAIT_S = 0.25
"""The pause after a round of which no frame was found."""


class Backlog:
    """The spans of a file that are neither delivered nor under way. Lost ones go first, which keeps it short."""

    def __init__(self, size: int) -> None:
        self._spans = deque([range(size)] if size else [])

    def __bool__(self) -> bool:
        return bool(self._spans)

    def take(self, size: int) -> list[range]:
        """Take a packet's content: `size` bytes, or all that are left."""
        taken = []
        while size and self._spans:
            span = self._spans.popleft()
            if len(span) > size:
                self._spans.appendleft(span[size:])
            taken.append(span[:size])
            size -= len(taken[-1])
        return taken

    def put_back(self, spans: list[range]) -> None:
        self._spans.extendleft(reversed(spans))


class Transfer:
    """One pass of a file across an open link, which it first sounds. `write` takes an offset and what arrived there."""

    def __init__(
        self, link: PacketLink, modes: list[Mode], source: BinaryIO, size: int, write: Callable[[int, bytes], None]
    ) -> None:
        self._link, self._source, self._write, self._clock = link, source, write, link.rig.clock
        self._backlog = Backlog(size)
        self._control = RateControl(modes, link.sound(modes[0]))
        self._contents: dict[PacketRound, list[list[range]]] = {}
        self._futile_rounds = 0
        self.bytes_left = size

    def rounds(
        self, patience_s: float, most_s: float = math.inf
    ) -> Iterator[tuple[PacketRound, ReceivedPackets, dict[str, Any]]]:
        """Yield each round with its row. No round begins after `most_s`, or after `patience_s` with the link down."""
        began_s = useful_s = self._clock.now_s()

        def next_round() -> PacketRound | None:
            now_s = self._clock.now_s()
            is_down = self._futile_rounds >= FEWEST_FUTILE_ROUNDS and now_s - useful_s > patience_s
            return None if is_down or now_s - began_s > most_s or not self._backlog else self._fill_round()

        for round_, received in self._link.send_rounds(next_round):
            row = self._settle(round_, received)
            if row["packets_lost"] <= (1 - LEAST_USEFUL_SHARE) * row["packets_sent"]:
                useful_s, self._futile_rounds = self._clock.now_s(), 0
            else:
                self._futile_rounds += 1
            yield round_, received, {"time_s": round(self._clock.now_s() - began_s, 6), **row}
            if not received.frames_found:
                self._clock.sleep(SILENT_WAIT_S)

    def _fill_round(self) -> PacketRound:
        plan = self._control.plan()
        most_packets = FrameCycle.longest(plan.mode.modem, 0, plan.packet_bytes, plan.samples).frames
        contents: list[list[range]] = []
        while self._backlog and len(contents) < most_packets:
            contents.append(self._backlog.take(plan.packet_bytes))
        payloads = [b"".join(read_span(self._source, span) for span in spans) for spans in contents]
        # The last is filled up, since its slot is spent anyway, and a tiny packet's long header could outgrow that.
        round_ = PacketRound(plan.mode, [payload.ljust(len(payloads[0]), b"\0") for payload in payloads])
        self._contents[round_] = contents
        return round_

    def _settle(self, round_: PacketRound, received: ReceivedPackets) -> dict[str, Any]:
        delivered_bytes = 0
        for spans, payload in zip(self._contents.pop(round_), received.payloads, strict=True):
            if payload is None:
                self._backlog.put_back(spans)
                continue
            delivered_bytes += sum(map(len, spans))
            for span in spans:
                self._write(span.start, payload[: len(span)])
                payload = payload[len(span) :]
        self.bytes_left -= delivered_bytes
        sent, lost = len(received.payloads), received.payloads.count(None)
        self._control.note(round_.mode, lost / sent, round_.full_scale_snr_db(received))
        return {
            "mode": round_.mode.name,
            "packet_bytes": len(round_.payloads[0]),
            "packets_sent": sent,
            "packets_found": received.frames_found,
            "packets_lost": lost,
            "delivered_bytes": delivered_bytes,
            "air_time_s": round_.air_time_s,
            "snr_db": round(received.median_snr_db, 2),
            "clipped": received.clipped,
        }
