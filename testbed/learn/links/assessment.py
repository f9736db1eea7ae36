"""A model's counted error rates, held against uncoded signalling of the same rate."""

import math

import msgspec
import numpy as np

from testbed.learn.links.coded_assessment import CodedAssessment, assess_coded
from testbed.learn.links.curves import ErrorCurve, crossing_db
from testbed.phy.codes import Code
from testbed.phy.models.error_rate import Distortion, SymbolErrors, symbol_error_rate
from testbed.phy.models.link_model import LinkModel
from testbed.phy.models.standard import STANDARD_BITS, load_model, standard_of_same_rate
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.store.progress import Progress, no_progress

COMPARED_SER = 1e-3
LOWEST_SER = 1e-4
_ERRORS, _MOST_SYMBOLS = 4000, 4_000_000
_ESN0_DB = range(-12, 61)
_STEEP_FROM_DB = 10
"""Below this, noise alone can make a curve as flat as an error floor."""
_FLOOR_SPAN_DB, _FLOOR_RATIO = 5, 0.7
"""A curve has reached its floor once this much more SNR leaves more than this share of the errors."""


class Uncoded(msgspec.Struct, frozen=True):
    """The standard scheme with a model's bits per use."""

    scheme: str
    esn0_db: list[float]
    rates: list[float]
    """The chance that it errs in any of a message's uses."""


class Assessment(msgspec.Struct, frozen=True):
    bits: int
    uses: int
    channel: str
    curve: ErrorCurve
    uncoded: Uncoded | None
    coded: CodedAssessment | None = None
    """The packet error rates, if the model was trained for a code."""

    @property
    def needed_esn0_db(self) -> float:
        return self.curve.needed_db(COMPARED_SER)

    @property
    def gain_db(self) -> float:
        """The gain over uncoded signalling at SER 1e-3. NaN if none has this rate, or if either never gets there."""
        if self.uncoded is None:
            return math.nan
        return crossing_db(self.uncoded.esn0_db, self.uncoded.rates, COMPARED_SER) - self.needed_esn0_db

    @property
    def bits_per_error(self) -> float:
        """Wrong bits in a wrong message, at the last point above SER 1e-3."""
        count = self.curve.counts[np.searchsorted(self.curve.esn0_db, self.needed_esn0_db) - 1]
        return count.bit_errors / count.errors

    @property
    def summary(self) -> str:
        text = (
            f"{self.curve.scheme} sends {2**self.bits} messages in {self.uses} {'use' if self.uses == 1 else 'uses'}. "
        )
        if self.coded:
            return f"{text}In {self.channel} and {self.coded.summary}"
        if math.isnan(self.needed_esn0_db):
            return f"{text}In {self.channel}, its SER does not fall to 1e-3."
        ber = COMPARED_SER * self.bits_per_error / self.bits
        text += f"In {self.channel}, it reaches SER 1e-3 and BER {ber:.1e} at Es/N0 {self.needed_esn0_db:.2f} dB"
        if self.uncoded is None:
            return f"{text}."
        if math.isnan(self.gain_db):
            return f"{text}. Uncoded {self.uncoded.scheme} never does."
        return f"{text}, a gain of {self.gain_db:+.2f} dB over uncoded {self.uncoded.scheme}."


def assess(
    model: LinkModel,
    seed: int = 0,
    distort: Distortion | None = None,
    progress: Progress = no_progress,
    code: Code | None = None,
) -> Assessment:
    """Count the model's errors against SNR. QAM's are theory in white noise, and counted behind `distort`."""
    curve, uncoded = _counted_curve(model, seed, distort, progress), None
    if name := standard_of_same_rate(model):
        if distort:
            counted = _counted_curve(load_model(name), seed, distort, progress)
            esn0_db, per_use = counted.esn0_db, np.array(counted.rates)
        else:
            esn0_db, per_use = list(_ESN0_DB), qam_symbol_error_rate(_ESN0_DB, STANDARD_BITS[name])
        uncoded = Uncoded(name, esn0_db, (1 - (1 - per_use) ** model.uses).tolist())
    channel = "white noise with the impairments" if distort else "white noise"
    coded = None if code is None else assess_coded(model, code, seed, distort, progress)
    return Assessment(model.bits, model.uses, channel, curve, uncoded, coded)


def _counted_curve(model: LinkModel, seed: int, distort: Distortion | None, progress: Progress) -> ErrorCurve:
    """Count at every whole dB, from where half the messages are wrong down to SER 1e-4 or an error floor."""
    counts: dict[int, SymbolErrors] = {}
    task, most_symbols = f"Counting the errors of {model.name}", _MOST_SYMBOLS // (4 * model.uses if distort else 1)
    for number, esn0_db in enumerate(_ESN0_DB):
        count = symbol_error_rate(model, esn0_db, most_symbols, seed + number, stop_at_errors=_ERRORS, distort=distort)
        if count.rate < 0.5 or esn0_db == _ESN0_DB[-1]:
            counts[esn0_db] = count
        earlier = counts.get(esn0_db - _FLOOR_SPAN_DB)
        has_floor = earlier is not None and count.rate > _FLOOR_RATIO * earlier.rate
        if count.rate < LOWEST_SER or (has_floor and esn0_db >= _STEEP_FROM_DB):
            break
        progress(task, number + 1, len(_ESN0_DB))
    progress(task, len(_ESN0_DB), len(_ESN0_DB))
    return ErrorCurve(model.name, list(counts), list(counts.values()))
