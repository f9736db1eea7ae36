"""A model's counted packet error rates under a code, held against QAM of the same rate under the same code."""

import math

import msgspec

from testbed.learn.links.curves import crossing_db
from testbed.phy.codes.code import Code
from testbed.phy.codes.error_rate import PACKET_BYTES, packet_error_rate
from testbed.phy.models.error_rate import Distortion
from testbed.phy.models.link_model import LinkModel
from testbed.phy.models.standard import load_model, standard_of_same_rate
from testbed.phy.modem.coding import code_name
from testbed.phy.statistics import ErrorCount
from testbed.store.progress import Progress, no_progress

COMPARED_PER = 0.1
HIGHEST_ESN0_DB = 50.0

_LOWEST_ESN0_DB, _HALVINGS, _SEARCH_PACKETS = -30.0, 10, 78
"""The search for the threshold halves its range this often, and sends this many packets each time."""
_ERRORS, _MOST_PACKETS = 150, 1500
"""A point of a curve is counted until either is reached."""
_TOP_PER, _BOTTOM_PER = 0.6, 0.02
"""A curve runs from above the first packet error rate to below the second."""
_FINEST_STEP_DB, _MOST_POINTS_A_SIDE = 0.1, 8


class PacketCurve(msgspec.Struct, frozen=True):
    scheme: str
    esn0_db: list[float]
    """In rising order."""
    counts: list[ErrorCount]

    @property
    def needed_db(self) -> float:
        """The Es/N0 at which a tenth of the packets are lost, or NaN if the curve never gets there."""
        # Half a packet keeps the ends of the scale, where none or all were lost, finite.
        return crossing_db(self.esn0_db, [(one.errors + 0.5) / (one.trials + 1) for one in self.counts], COMPARED_PER)


class CodedAssessment(msgspec.Struct, frozen=True):
    code: str
    packet_bytes: int
    curve: PacketCurve
    standard: PacketCurve | None
    """The curve of the standard scheme with the model's bits per use, if there is one."""

    @property
    def gain_db(self) -> float:
        return self.standard.needed_db - self.curve.needed_db if self.standard else math.nan

    @property
    def curves(self) -> list[PacketCurve]:
        return [self.curve, self.standard] if self.standard else [self.curve]

    @property
    def summary(self) -> str:
        if math.isnan(self.curve.needed_db):
            return f"under {self.code}, its packet error rate does not fall to 10%."
        text = f"under {self.code}, it loses 10% of {self.packet_bytes}-byte packets at Es/N0 "
        text += f"{self.curve.needed_db:.2f} dB"
        if self.standard is None:
            return f"{text}."
        if math.isnan(self.gain_db):
            return f"{text}. {self.standard.scheme} never loses so few."
        return f"{text}, a gain of {self.gain_db:+.2f} dB over {self.standard.scheme} under the same code."

    def rows(self) -> list[dict[str, object]]:
        """A row for each point, with the 95% interval of its packet error rate."""
        return [
            {"scheme": curve.scheme, "code": self.code, "esn0_db": esn0_db}
            | {"packets": count.trials, "packet_errors": count.errors}
            | {"per": count.rate, "per_low": count.interval[0], "per_high": count.interval[1]}
            for curve in self.curves
            for esn0_db, count in zip(curve.esn0_db, curve.counts, strict=True)
        ]


def assess_coded(
    model: LinkModel, code: Code, seed: int = 0, distort: Distortion | None = None, progress: Progress = no_progress
) -> CodedAssessment:
    curve, name = counted_packet_curve(model, code, seed, distort, progress), standard_of_same_rate(model)
    standard = counted_packet_curve(load_model(name), code, seed, distort, progress) if name else None
    return CodedAssessment(code_name(code), PACKET_BYTES, curve, standard)


def rough_threshold_db(model: LinkModel | str, code: Code, distort: Distortion | None = None) -> float:
    """The Es/N0, to about 0.1 dB, at which a tenth of the packets are lost. `HIGHEST_ESN0_DB` if more always are."""
    low_db, high_db = _LOWEST_ESN0_DB, HIGHEST_ESN0_DB
    enough = math.ceil(COMPARED_PER * _SEARCH_PACKETS)
    for seed in range(_HALVINGS):
        middle_db = (low_db + high_db) / 2
        count = packet_error_rate(model, code, middle_db, _SEARCH_PACKETS, seed, stop_at_errors=enough, distort=distort)
        low_db, high_db = (middle_db, high_db) if count.errors >= enough else (low_db, middle_db)
    return high_db if high_db == HIGHEST_ESN0_DB else (low_db + high_db) / 2


def counted_packet_curve(
    model: LinkModel, code: Code, seed: int = 0, distort: Distortion | None = None, progress: Progress = no_progress
) -> PacketCurve:
    """Count outwards from the threshold, in steps that grow where the curve is flat."""
    counts: dict[float, ErrorCount] = {}
    task, most_points = f"Counting the packet errors of {model.name}", 2 * _MOST_POINTS_A_SIDE + 1

    def rate_at(esn0_db: float) -> float:
        if esn0_db not in counts:
            counts[esn0_db] = packet_error_rate(
                model, code, esn0_db, _MOST_PACKETS, seed + len(counts), stop_at_errors=_ERRORS, distort=distort
            )
            progress(task, len(counts), most_points)
        return counts[esn0_db].rate

    middle_db = round(rough_threshold_db(model, code, distort), 1)
    for direction in (-1, 1):
        esn0_db, step_db = middle_db, _FINEST_STEP_DB
        for _ in range(_MOST_POINTS_A_SIDE):
            rate = rate_at(esn0_db)
            at_end = rate > _TOP_PER if direction < 0 else rate < _BOTTOM_PER
            if at_end:
                break
            esn0_db = round(esn0_db + direction * step_db, 1)
            if 2 / 3 < rate_at(esn0_db) / max(rate, 1 / _MOST_PACKETS) < 3 / 2:
                step_db *= 2
    progress(task, most_points, most_points)
    return PacketCurve(model.name, sorted(counts), [counts[esn0_db] for esn0_db in sorted(counts)])
