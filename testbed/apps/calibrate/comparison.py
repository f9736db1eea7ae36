"""64-QAM across the rig itself, before and after its calibration."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from calibration.measure.borrowed_panel import borrowed_panel
from calibration.profile import load_profile
from testbed.apps.calibrate.record import LinkTrial
from testbed.measure import FrameLink, Tally
from testbed.rig import RigSettings, open_rig
from testbed.store.progress import Progress, no_progress

SCHEME = "64qam"
MIN_ERRORS, MAX_SYMBOLS = 1000, 1_000_000
TASK = "64-QAM before and after"
ADVISED = "With its gains too"
SHOWN_CAPTURES = 3
"""The symbols of so many captures are kept for the constellation figure."""


def compare_link(
    settings: RigSettings, profile_path: Path, seed: int = 0, progress: Progress = no_progress, radio: str | None = None
) -> list[LinkTrial]:
    """Without the profile, with it, and with the gains it advises too. Each uses the best pattern the profile knows."""
    whole = load_profile(profile_path)
    profile, pair = whole.of_radio(radio), {"tx" if radio in whole.transmitters else "rx": radio}
    corrected = replace(settings, profile=str(profile_path))
    rigs = {"Without the profile": replace(settings, profile=None), "With the profile": corrected}
    if profile.gains:
        rigs[ADVISED] = corrected
    trials: list[LinkTrial] = []
    for label, stated in rigs.items():
        progress(TASK, len(trials), len(rigs))
        with (
            open_rig(stated) as rig,
            FrameLink(ends := rig.using(**pair), SCHEME, seed=seed) as link,
            borrowed_panel(rig.panel if profile.elements else None) as show,
        ):
            if profile.gains and label == ADVISED:
                ends.tx.set_gain(profile.gains.advice.tx_gain_db)
                ends.rx.set_gain(profile.gains.advice.rx_gain_db)
                link.hold.claim()
            if profile.elements:
                show(profile.best_pattern(stated.profile is not None))
            rig.begin_point(seed, 0)
            gains_db = link.hold.tx_gain_db, link.avoid_clipping()
            receptions = [reception for _, reception in link.receptions(MIN_ERRORS, MAX_SYMBOLS)]
        shown = np.concatenate([reception.symbols.ravel() for reception in receptions[:SHOWN_CAPTURES]])
        symbols = [(round(symbol.real, 3), round(symbol.imag, 3)) for symbol in shown.tolist()]
        trials.append(LinkTrial(label, *gains_db, sum((reception.tally for reception in receptions), Tally()), symbols))
    progress(TASK, len(rigs), len(rigs))
    return trials
