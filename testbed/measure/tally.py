"""Counts over whole frames, and the error rates and goodput that follow, with their intervals."""

from typing import Self

import msgspec
import numpy as np

from testbed.measure.outcomes import Outcomes
from testbed.phy.modem.loss_risk import risk_in_white_noise
from testbed.phy.statistics import clustered_interval, clustering, rate_interval, serial_clustering


class Tally(msgspec.Struct, frozen=True):
    """Counts over whole frames. Every symbol and bit of a lost frame counts as sent, and as wrong.

    Under a code, symbols are counted before the decoder, and bits are those of the payloads after it.
    """

    frames_sent: int = 0
    frames_lost: int = 0
    """No valid header was found."""
    frames_bad_crc: int = 0
    symbols: int = 0
    symbol_errors: int = 0
    squared_symbol_errors: int = 0
    bits: int = 0
    bit_errors: int = 0
    squared_bit_errors: int = 0
    clipped_captures: int = 0
    summed_noise_to_signal: float = 0.0
    summed_cfo_hz: float = 0.0
    summed_loss_risk: float = 0.0
    """Over the frames found: a bound on the chance that one with the same noise is lost."""
    frames_struck: int = 0
    """Found, but with errors from a burst of noise."""
    summed_struck_ser: float = 0.0
    """Over those frames: the symbol error rate within the burst."""
    frames_hit_in_a_row: int = 0
    """Lost or struck, as the frame before was."""
    packet_errors_in_a_row: int = 0
    frames_coded: int = 0
    payload_bits: int = 0
    """The payload bits sent."""
    air_time_s: float = 0.0
    """The duration of the bursts sent, with their preambles, headers and pilots."""

    @classmethod
    def of(cls, outcomes: Outcomes, clipped: bool = False) -> Self:
        """`outcomes` are of the frames of one capture, in order."""
        symbol_errors, bit_errors = outcomes["symbol_errors"], outcomes["bit_errors"]
        hit = outcomes["lost"] | outcomes["struck"]
        failed = outcomes["lost"] | outcomes["bad_crc"]
        return cls(
            frames_sent=len(outcomes),
            frames_lost=int(outcomes["lost"].sum()),
            frames_bad_crc=int(outcomes["bad_crc"].sum()),
            symbols=int(outcomes["symbols"].sum()),
            symbol_errors=int(symbol_errors.sum()),
            squared_symbol_errors=int(symbol_errors @ symbol_errors),
            bits=int(outcomes["bits"].sum()),
            bit_errors=int(bit_errors.sum()),
            squared_bit_errors=int(bit_errors @ bit_errors),
            clipped_captures=int(clipped),
            summed_noise_to_signal=float(outcomes["noise_to_signal"].sum()),
            summed_cfo_hz=float(outcomes["cfo_hz"].sum()),
            summed_loss_risk=float(outcomes["loss_risk"].sum()),
            frames_struck=int(outcomes["struck"].sum()),
            summed_struck_ser=float(outcomes["struck_ser"].sum()),
            frames_hit_in_a_row=int(np.count_nonzero(hit[1:] & hit[:-1])),
            packet_errors_in_a_row=int(np.count_nonzero(failed[1:] & failed[:-1])),
            frames_coded=int(outcomes["coded"].sum()),
            payload_bits=int(outcomes["payload_bits"].sum()),
            air_time_s=float(outcomes["air_time_s"].sum()),
        )

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return type(self)(*(mine + theirs for mine, theirs in pairs))

    @property
    def frames_found(self) -> int:
        return self.frames_sent - self.frames_lost

    @property
    def esn0_db(self) -> float:
        """Of the frames found, between any bursts of interference; NaN if none was.

        Noise is averaged, since a mean of ratios to it reads high.
        """
        return -10 * np.log10(self.summed_noise_to_signal / self.frames_found) if self.frames_found else np.nan

    @property
    def cfo_hz(self) -> float:
        return self.summed_cfo_hz / self.frames_found if self.frames_found else np.nan

    @property
    def ser(self) -> float:
        return self.symbol_errors / self.symbols

    @property
    def ber(self) -> float:
        return self.bit_errors / self.bits

    @property
    def packet_errors(self) -> int:
        return self.frames_lost + self.frames_bad_crc

    @property
    def per(self) -> float:
        """The packet error rate: the share of frames that were lost or failed their CRC."""
        return self.packet_errors / self.frames_sent

    @property
    def goodput_bps(self) -> float:
        """Payload that arrived intact, over the air time of all the bursts sent."""
        return self._offered_bps * (1 - self.per)

    @property
    def independent_errors(self) -> float:
        """What the errors are worth as evidence, given how they bunch and what may have gone unseen.

        They are symbol errors, or under a code packet errors.
        """
        if self.frames_coded:
            return self.packet_errors / self._packet_run_length
        if not self.symbol_errors:
            return 0.0
        factor = clustering(self.symbol_errors, self.squared_symbol_errors, self.frames_sent, self.symbols)
        errors = self.symbol_errors / factor
        seen_margin = rate_interval(errors, self.symbols / factor)[1] - self.ser
        margin = self.ser_interval[1] - self.ser
        return errors * (seen_margin / margin) ** 2 if margin > seen_margin > 0 else errors

    @property
    def ser_interval(self) -> tuple[float, float]:
        return self._interval(self.symbol_errors, self.squared_symbol_errors, self.symbols)

    @property
    def ber_interval(self) -> tuple[float, float]:
        low, high = self._interval(self.bit_errors, self.squared_bit_errors, self.bits)
        if self.frames_coded and self.frames_found:
            # A decoder errs a whole block at a time, and leaves about the errors that it was given. Few frames
            # cannot rule that out, however many bits they hold.
            found_ser = (self.ser * self.frames_sent - self.frames_lost) / self.frames_found
            unseen = rate_interval(0, self.frames_found / self._packet_run_length)[1] * found_ser
            high = min(max(high, self.ber + unseen), 1.0)
        return low, high

    @property
    def per_interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, widened where packet errors come in runs."""
        return rate_interval(self.packet_errors / self._packet_run_length, self.frames_sent / self._packet_run_length)

    @property
    def goodput_interval_bps(self) -> tuple[float, float]:
        low, high = self.per_interval
        return self._offered_bps * (1 - high), self._offered_bps * (1 - low)

    def as_row(self) -> dict[str, float]:
        """The columns of a results table."""
        rates = (self.ser, *self.ser_interval, self.ber, *self.ber_interval)
        names = ("ser", "ser_low", "ser_high", "ber", "ber_low", "ber_high")
        packets = (self.per, *self.per_interval, *np.array([self.goodput_bps, *self.goodput_interval_bps]) / 1e6)
        packet_names = ("per", "per_low", "per_high", "goodput_mbps", "goodput_low_mbps", "goodput_high_mbps")
        counts = ("symbols", "symbol_errors", "bits", "bit_errors", "frames_sent", "frames_lost", "frames_bad_crc")
        return {
            "esn0_db": round(float(self.esn0_db), 3),
            **{name: float(f"{rate:.6g}") for name, rate in zip(names, rates, strict=True)},
            **{name: getattr(self, name) for name in (*counts, "clipped_captures")},
            "cfo_hz": round(self.cfo_hz, 1),
            **{name: float(f"{value:.6g}") for name, value in zip(packet_names, packets, strict=True)},
        }

    @property
    def _offered_bps(self) -> float:
        return self.payload_bits / self.air_time_s if self.air_time_s else np.nan

    @property
    def _packet_run_length(self) -> float:
        return serial_clustering(self.packet_errors, self.packet_errors_in_a_row, self.frames_sent)

    def _interval(self, errors: int, squared_errors: int, trials: int) -> tuple[float, float]:
        """The rate is the share of frames lost, plus the rate within the others. Each has an interval of its own."""
        if not self.frames_sent:
            return 0.0, 1.0
        lost, found, size = self.frames_lost, self.frames_found, trials // self.frames_sent
        run_length = serial_clustering(lost + self.frames_struck, self.frames_hit_in_a_row, self.frames_sent)
        lost_low, lost_high = rate_interval(lost / run_length, self.frames_sent / run_length)
        if not found:
            return lost_low, 1.0
        if not lost:  # the count alone would allow 13% after 27 frames, however clean they were
            lost_high = min(lost_high, self._loss_risk())
        errors, squared_errors = errors - lost * size, squared_errors - lost * size**2
        low, high = clustered_interval(
            errors, squared_errors, found, found * size, run_length if self.frames_struck else 1.0
        )
        if self.frames_struck:
            # Few bursts say little of how long the next will last, so allow for frames that lie wholly within one.
            found_ser = (self.symbol_errors - lost * self.symbols // self.frames_sent) / self.symbols
            struck_rate = self.summed_struck_ser / self.frames_struck * (errors / trials) / found_ser
            high += rate_interval(0, found / run_length)[1] * max(struck_rate - high, 0.0)
        return lost_low + (1 - lost_low) * low, lost_high + (1 - lost_high) * high

    def _loss_risk(self) -> float:
        """A stored record may state only the noise."""
        by_esn0 = risk_in_white_noise(self.summed_noise_to_signal / self.frames_found)
        return max(self.summed_loss_risk / self.frames_found, by_esn0)
