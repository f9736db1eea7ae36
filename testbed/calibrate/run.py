"""The whole of `ris-testbed calibrate`."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from msgspec.structs import replace

from calibration.profile import Profile, load_profile
from firmware_interface.errors import InputError
from testbed.calibrate.comparison import compare_link
from testbed.calibrate.record import CALIBRATION_FILE, CALIBRATION_FORMAT, PROFILE_FILE, CalibrationRecord, Trial
from testbed.calibrate.report import write_calibration_report
from testbed.calibrate.routines import Plan, measure_profile
from testbed.folders import output_folder, write_atomically
from testbed.progress import Progress, no_progress
from testbed.rig import RigSettings, load_rig, open_rig
from testbed.versions import versions

PREVIOUS_FILE = "previous-profile.json"


@dataclass(frozen=True)
class Calibration:
    profile: Profile
    profile_path: Path
    """The one that the rig file names, or else the one in `folder`."""
    folder: Path
    report: Path
    trials: list[Trial]
    backend: str


def calibrate_rig(
    rig: str | Path | RigSettings = "sim",
    out: str | Path | None = None,
    plan: Plan | None = None,
    compare: bool = False,
    progress: Progress = no_progress,
) -> Calibration:
    """Measure the rig's uncorrected devices, and write a new folder.

    `plan` chooses the routines, by default those of the panel and the radios. `compare` then sends 64-QAM without and
    with the profile.

    If the rig file names a profile, that file is replaced once all else has succeeded. It keeps the results that
    `plan` leaves out, and the folder gets a copy of it as it was.
    """
    settings, plan = load_rig(rig), plan or Plan()
    routines = plan.routines()
    named = None if settings.profile is None else Path(settings.profile).resolve()
    earlier = load_profile(named) if named and named.exists() else None
    if named:
        _check_writable(named)
    with output_folder(out, "calibration") as folder:
        with open_rig(replace(settings, profile=None)) as opened:
            opened.begin_point(plan.seed, 0)
            described = opened.describe()
            profile = measure_profile(opened, plan, earlier, progress)
        write_atomically(folder / PROFILE_FILE, profile.to_json())
    record = CalibrationRecord(routines=routines, seed=plan.seed, rig=described, versions=versions(), profile=profile)
    write_atomically(folder / CALIBRATION_FILE, CALIBRATION_FORMAT.encode(record))
    load_profile(folder / PROFILE_FILE)  # what cannot be read back must not replace what can
    if compare:
        record.trials = compare_link(settings, folder / PROFILE_FILE, plan.seed, progress)
        write_atomically(folder / CALIBRATION_FILE, CALIBRATION_FORMAT.encode(record))
    report = write_calibration_report(folder)
    if named and named != (folder / PROFILE_FILE).resolve():
        if earlier:
            write_atomically(folder / PREVIOUS_FILE, named.read_bytes())
        named.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(named, profile.to_json())
    return Calibration(profile, named or folder / PROFILE_FILE, folder, report, record.trials, record.rig["backend"])


def _check_writable(path: Path) -> None:
    """Find out before measuring, not after, that the profile cannot be replaced."""
    try:
        TemporaryFile(dir=next(parent for parent in path.parents if parent.exists())).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Name a profile in another place.") from None
