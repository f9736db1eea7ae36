"""The whole of `ris-testbed twin`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from calibration.profile import Profile, load_profile
from testbed.apps.calibrate.costs import check_target, impairment_costs
from testbed.apps.calibrate.record import PROFILE_FILE, Costs, TwinRecord
from testbed.apps.calibrate.report import write_twin_report
from testbed.apps.calibrate.twin import write_twin_files
from testbed.phy.models import LinkModel, load_model
from testbed.rig import load_rig
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Twin:
    folder: Path
    rig_file: Path
    corrected_rig_file: Path
    report: Path
    costs: Costs | None


def make_twin(
    profile: str | Path | Profile,
    out: str | Path | None = None,
    scheme: str | Path | LinkModel | None = "64qam",
    ser: float = 1e-3,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Twin:
    """Write the twin's rig files and report to a new folder. `profile` may also be a calibration's folder.

    Unless `scheme` is None, also find the dB that each impairment costs it at the symbol error rate `ser`.
    """
    if not isinstance(profile, Profile):
        profile = load_profile(Path(profile, PROFILE_FILE) if Path(profile).is_dir() else profile)
    model = None if scheme is None else load_model(scheme)
    check_target(ser)
    record = TwinRecord(profile_sha256=profile.digest, setup=profile.setup, seed=seed)
    with RunFolder.open(out, "twin", {"profile_sha256": profile.digest, "seed": seed}) as folder:
        rig_file, corrected_rig_file = write_twin_files(profile, folder)
        folder.save(record)
        if profile.elements is None:
            _log.warning(
                "the profile has no element responses, so the twin's panel does nothing: calibrate the panel too"
            )
        if model is not None:
            twins = load_rig(rig_file), load_rig(corrected_rig_file)
            record.costs = impairment_costs(profile, *twins, model, ser, seed, progress)
            folder.save(record)
        report = write_twin_report(folder.path)
        folder.finish()
    return Twin(folder.path, rig_file, corrected_rig_file, report, record.costs)
