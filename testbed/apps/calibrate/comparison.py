"""64-QAM across the rig itself, before and after its calibration."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from calibration.profile import load_profile
from testbed.apps.calibrate.record import Trial
from testbed.measure import FrameLink, Tally
from testbed.rig import RigSettings, open_rig
from testbed.store.progress import Progress, no_progress

SCHEME = "64qam"
MIN_ERRORS, MAX_SYMBOLS = 1000, 1_000_000
TASK = "64-QAM before and after"


def compare_link(
    settings: RigSettings, profile_path: Path, seed: int = 0, progress: Progress = no_progress
) -> list[Trial]:
    """Without the profile, with it, and with the gains it advises too. Each uses the best pattern the profile knows."""
    profile = load_profile(profile_path)
    corrected = replace(settings, profile=str(profile_path))
    rigs = {"Without the profile": replace(settings, profile=None), "With the profile": corrected}
    if profile.gains:
        advice = profile.gains.advice
        rigs["With its gains too"] = replace(
            corrected, stated_tx_gain_db=advice.tx_gain_db, rx_gain_db=advice.rx_gain_db
        )
    trials: list[Trial] = []
    for label, stated in rigs.items():
        progress(TASK, len(trials), len(rigs))
        with open_rig(stated) as rig, FrameLink(rig, SCHEME, seed=seed) as link:
            found = rig.panel.read_pattern()
            if profile.elements:
                rig.panel.set_pattern(profile.best_pattern(stated.profile is not None))
            rig.begin_point(seed, 0)
            gains_db = link.hold.tx_gain_db, link.avoid_clipping()
            receptions = [reception for _, reception in link.receptions(MIN_ERRORS, MAX_SYMBOLS)]
            rig.panel.set_pattern(found)
        shown = np.concatenate([reception.symbols.ravel() for reception in receptions[:3]])
        symbols = [(round(symbol.real, 3), round(symbol.imag, 3)) for symbol in shown.tolist()]
        trials.append(Trial(label, *gains_db, sum((reception.tally for reception in receptions), Tally()), symbols))
    progress(TASK, len(rigs), len(rigs))
    return trials
