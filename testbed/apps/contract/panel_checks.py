"""What a panel must do."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from firmware_interface.errors import InputError
from testbed.apps.contract.probe_tone import ProbeTone
from testbed.apps.contract.timed_change import expect_timed_change
from testbed.apps.contract.trial import CannotCheckError, CheckedRig, expect, expect_refusal

PATTERNS = 12


def checks_and_reads_back_patterns(trial: CheckedRig) -> None:
    panel, layout = trial.rig.panel, trial.rig.panel.layout
    pattern = layout.random_pattern(np.random.default_rng(1))
    panel.set_pattern(pattern.astype(int))
    wrong_ones = {
        "of another shape": np.zeros(layout.size + 1, layout.dtype),
        "of negative states": np.full(layout.shape, -1),
        "of a state that it lacks": np.full(layout.shape, layout.states),
    }
    for fault, wrong in wrong_ones.items():
        with expect_refusal(f"a pattern {fault}", InputError, "pattern"):
            panel.set_pattern(wrong)
    held = panel.read_pattern()
    expect(np.array_equal(held, pattern), "read_pattern does not give the pattern that was last accepted")
    expect(held.dtype == layout.dtype, f"read_pattern gives {held.dtype}, not {layout.dtype}")


def shows_each_pattern_at_once(trial: CheckedRig) -> None:
    """A pattern's level must not depend on the one before it. Each tile is tried alone, so none can lag unseen."""
    panel, read_db = trial.rig.panel, _level_reader(trial)
    rng, blocks = np.random.default_rng(0), panel.layout.tile_blocks()
    for number, block in enumerate(blocks, 1):
        patterns = np.repeat(panel.layout.random_patterns(rng, 1), PATTERNS, axis=0)
        patterns[:, *block] = panel.layout.random_patterns(rng, PATTERNS)[:, *block]
        forwards, backwards = np.empty((2, PATTERNS))
        orders: list[Iterable[int]] = [range(PATTERNS), reversed(range(PATTERNS))]
        for levels_db, order in zip((forwards, backwards), orders, strict=True):
            for index in order:
                panel.set_pattern(patterns[index])
                levels_db[index] = read_db()
        spread_db, mismatch_db = np.std(forwards), np.std(forwards - backwards)
        expect(
            mismatch_db < spread_db / 2,
            f"levels spread by {spread_db:.2f} dB over the patterns{f' of tile {number}' if len(blocks) > 1 else ''}, "
            f"and change by {mismatch_db:.2f} dB with their order. Either set_pattern returns before the elements have "
            "settled, readings are stale, or the panel is not in the path",
        )


def switches_when_it_says(trial: CheckedRig) -> None:
    """During a capture, the elements must move after `set_pattern` is called and rest before it returns."""
    rig, panel = trial.rig, trial.rig.panel
    panel.set_pattern(panel.layout.plain_reflector())
    tone, patterns = ProbeTone(rig), panel.layout.random_patterns(np.random.default_rng(0), PATTERNS)
    levels_db = []
    for pattern in patterns:
        panel.set_pattern(pattern)
        levels_db.append(tone.level_db())
    show_strong, show_weak = (partial(panel.set_pattern, patterns[pick(levels_db)]) for pick in (np.argmax, np.argmin))
    remedy = "If the link times a change of gain correctly, set_pattern returns before the elements have settled."
    expect_timed_change(rig, tone, show_strong, show_weak, remedy)


def _level_reader(trial: CheckedRig) -> Callable[[], float]:
    rig = trial.rig
    rig.panel.set_pattern(rig.panel.layout.plain_reflector())
    if rig.has("tx") and rig.has("rx"):
        return ProbeTone(rig).level_db
    for instrument in rig.instruments.values():
        if "s21" in instrument.calls():
            s21 = getattr(instrument, "s21")  # noqa: B009
            return lambda: float(20 * np.log10(abs(s21([trial.settings.frequency_hz])[0]) + 1e-15))
    raise CannotCheckError("it needs a transmitter and a receiver, or an analyser")
