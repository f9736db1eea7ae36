"""What a run found, in a few sentences."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from testbed.experiments.drift import describe_drift
from testbed.experiments.figures.axes import describe_axis
from testbed.experiments.findings import describe_findings
from testbed.experiments.no_panel import NO_PANEL, changes_from_no_panel, gain_over_no_panel
from testbed.experiments.results import RunResults
from testbed.experiments.settings import MODEM_PARTS
from testbed.experiments.tallies import counts_errors, loss_against_theory_db, main_rate
from testbed.store.run_record import PatternChoice

_MOST_PATTERNS = 3
_TARGET_TOLERANCE_DB = 1.5
"""A point whose Es/N0 is farther than this from its target is said to have missed it."""
_RIGS = {"simulated": "a simulated rig", "emulated": "emulated devices", "hardware": "hardware"}


def summarise(run: RunResults) -> list[str]:
    """The finding comes first, and then what bears on how far to trust it."""
    rows = run.results
    sentences = [*describe_findings(run), *_describe_patterns(run)] if len(rows) else []
    sentences.append(f"{len(rows)} of {run.record.points} points were measured, on {_RIGS[run.record.rig['backend']]}.")
    if run.missing_points:
        sentences.append(f"{run.missing_points} are missing: run the experiment again to measure them.")
    sentences += describe_code_changes(run)
    if heard := [start.other_signals for start in run.record.starts if start.other_signals]:
        sentences.append(f"With the transmitter off, the receiver heard {heard[-1]}.{_effect_of_other_signals(run)}")
    sentences += describe_drift(run)
    if _lacks_outdoor_answers(run):
        sentences.append(
            "For the four outdoor scenarios, put `outdoors = true` and level_reference_db in the rig file."
        )
    if len(rows) and counts_errors(run):
        sentences += _describe_errors(run)
    return sentences


def next_steps(runs: Sequence[RunResults]) -> list[str]:
    """What the results call for, and then how to take them further."""
    steps = []
    counted = [run.results for run in runs if len(run.results) and counts_errors(run)]
    if any(run.missing_points for run in runs):
        steps.append("Run the same experiment into the same folder, which measures only the points that are missing.")
    if any((rows.clipped_captures > 0).any() for rows in counted):
        steps.append("Lower `rx_gain_db`, or leave it out, so that the receiver does not clip.")
    if any((rows.frames_lost == rows.frames_sent).all() for rows in counted):
        steps.append("No frame arrived: raise `tx_gain_db`, and check the rig with `ris-testbed doctor`.")
    elif any((rows[main_rate(rows)] == 0).any() for rows in counted):
        steps.append("Points without errors give only a bound. To measure their rate, raise `symbols` under `[stop]`.")
    if len(runs) > 1:
        return [*steps, "Each run's own folder has its report and its results.csv."]
    record = runs[0].record
    if record.rig["backend"] != "hardware" and not any(key.startswith("sim.") for key in record.axes):
        steps.append("To compare, run it with --rig and your bench's file. Give both folders to `ris-testbed report`.")
    return [*steps, "To analyse it, give this folder to `testbed.load_run`, or to `ris-testbed export` for MATLAB."]


def describe_code_changes(run: RunResults) -> Iterator[str]:
    for before, after in pairwise(run.record.starts):
        changed = [label for label, code in after.code.items() if before.code.get(label, code).digest != code.digest]
        if changed:
            names = ", ".join(f"'{label}'" for label in changed)
            yield f"The code of {names} changed after {after.finished_points} points, so two versions made these rows."


def _lacks_outdoor_answers(run: RunResults) -> bool:
    """The built-in classifier fell back on los and nlos, or a model of the four scenarios answered none."""
    rows = run.results
    if not len(rows) or "predicted" not in rows or "outdoors" in run.record.rig["settings"]:
        return False
    if not run.record.experiment.get("scenario_model"):
        return "p_los" in rows
    return "p_rma_los" in rows and bool((rows.predicted == "unknown").all())


def _effect_of_other_signals(run: RunResults) -> str:
    """Nothing is known of what they do to a user's measurement."""
    if counts_errors(run):
        return " These add to the errors counted."
    return " The readings avoid them." if "readings" in run.results and not run.record.starts[-1].code else ""


def _describe_errors(run: RunResults) -> Iterator[str]:
    rows = run.results
    yield f"{rows.frames_lost.sum():.0f} of {rows.frames_sent.sum():.0f} frames were lost."
    if clipped := np.count_nonzero(rows.clipped_captures > 0):
        yield f"The receiver clipped at {clipped} of the points: lower rx_gain_db."
    if "target_esn0_db" in rows:
        misses_db = abs(rows.esn0_db - rows.target_esn0_db)
        if missed := np.count_nonzero(misses_db > _TARGET_TOLERANCE_DB):
            within = f"within {_TARGET_TOLERANCE_DB:g} dB"
            yield f"At {missed} of the points, the rig did not come {within} of the target Es/N0."
    if "goodput_mbps" in rows and not set(MODEM_PARTS).isdisjoint(rows) and rows.goodput_mbps.max() > 0:
        best = rows.loc[rows.goodput_mbps.idxmax()]
        link = ", ".join(str(best[key]) for key in ("scheme", *MODEM_PARTS) if best.get(key, "none") != "none")
        yield f"The highest goodput is {best.goodput_mbps:.3g} Mbit/s, at point {best.point} ({link})."
    if len(losses := loss_against_theory_db(run).dropna()):
        medians = losses.groupby(rows.scheme, sort=False).median()
        stated = ", ".join(f"{loss_db:.2f} dB with {scheme}" for scheme, loss_db in medians.items())
        yield f"The median loss in Es/N0 against ideal QAM is {stated}."


def _how_chosen(run: RunResults, choice: PatternChoice) -> str:
    """Its gains hold only for the values at which it was chosen, so those of swept axes are named."""
    details = [f"{choice.readings} readings"] if choice.readings else []
    for key, value in run.chosen_at(choice).items():
        if run.record.axes[key] != [value]:
            axis = describe_axis(key, [*run.record.axes[key], value])
            details.append(f"at {axis.subject} {axis.setting(len(axis.values) - 1)}")
    return f" ({', '.join(details)})" if details else ""


def _describe_patterns(run: RunResults) -> Iterator[str]:
    with_panel = [choice for choice in run.choices if choice.label != NO_PANEL]
    are_few = len(with_panel) <= _MOST_PATTERNS and len(run.choices) <= 2 * _MOST_PATTERNS
    for choice in run.choices if are_few else ():
        if choice.label == NO_PANEL:
            yield f"A plain reflector gains {-choice.over_plain.db:.1f} dB over no panel."
            continue
        over_absent = gain_over_no_panel(run, choice)
        yield (
            f"Pattern '{choice.label[:24]}'{_how_chosen(run, choice)} gains "
            + (f"{over_absent.db:.1f} dB over no panel, " if over_absent else "")
            + f"{choice.over_plain.db:.1f} dB over a plain reflector and {choice.over_random.db:.1f} dB over a "
            "random pattern."
        )
    column, changes = changes_from_no_panel(run)
    if changes:
        highest = sorted(changes, key=lambda label: -changes[label])[:_MOST_PATTERNS]
        stated = ", ".join(f"{changes[label]:+.1f} dB with '{label[:24]}'" for label in highest)
        yield f"Against no panel, {column} changes by a median of {stated}."
