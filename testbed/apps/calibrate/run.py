"""The whole of `ris-testbed calibrate`."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from msgspec.structs import replace

from calibration.profile import Profile, load_profile
from firmware_interface.errors import InputError, MeasurementError
from testbed.apps.calibrate.comparison import compare_link
from testbed.apps.calibrate.keeping import if_of_this_rig
from testbed.apps.calibrate.plan import CalibrationPlan, schedule
from testbed.apps.calibrate.record import PROFILE_FILE, CalibrationRecord, LinkTrial
from testbed.apps.calibrate.report import write_calibration_report
from testbed.apps.calibrate.routines import FinishedRoutines, measure_profile
from testbed.rig import RigSettings, load_rig, open_rig
from testbed.rig.live.publishing import publishing, showing_captures
from testbed.rig.same_rig import check_same_rig
from testbed.store.folders import write_atomically
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder

PREVIOUS_FILE = "previous-profile.json"


@dataclass(frozen=True)
class Calibration:
    profile: Profile
    profile_path: Path
    """The one that the rig file names, or else the one in `folder`."""
    folder: Path
    report: Path
    trials: list[LinkTrial]
    backend: str
    radio: str | None
    """The named radio that was measured, if any. `profile.of_radio(radio)` has this calibration's results."""
    left_out: dict[str, str]
    """The reason for each routine or radio that was not measured."""


def calibrate_rig(
    rig: str | Path | RigSettings = "sim",
    out: str | Path | None = None,
    *,
    compare: bool = False,
    progress: Progress = no_progress,
    **choices: Any,
) -> Calibration:
    """Measure the rig's uncorrected devices, and write a new folder, which gains each result as it is measured.

    Given the folder of an interrupted calibration, it goes on after the last routine that ended.

    If the rig file names a profile, that file is replaced once all else has succeeded. It keeps the results that are
    not measured again, and the folder gets a copy of it as it was.

    Args:
        compare: afterwards, send 64-QAM without and with the profile.
        choices: `only` and `skip`, lists of routines or of the groups "panel" and "radios"; `drift_s`, for how long to
            follow the clocks; `cable_loss_db` and `antenna_gains_dbi`, for the absolute level; `tx` or `rx`, to measure
            a named radio or read the panel with an analyser; `bandwidth_hz`, over which the elements are mapped; and
            `seed`.
    """
    settings, plan = load_rig(rig), CalibrationPlan(**choices)
    plan.routines()  # refuses a plan that cannot be carried out
    named = None if settings.profile is None else Path(settings.profile).resolve()
    earlier = load_profile(named) if named and named.exists() else None
    if named:
        _check_writable(named)
    with (
        RunFolder.open(out, "calibrate", plan.as_settings(), name="calibration") as folder,
        publishing(folder, "Calibration", progress) as progress,
    ):
        record = _measure_into(folder, replace(settings, profile=None), plan, earlier, compare, progress)
        own_path = folder.path / PROFILE_FILE
        load_profile(own_path)  # what cannot be read back must not replace what can
        if compare:
            record.trials = compare_link(settings, own_path, plan.seed, progress, record.radio)
            folder.save(record)
        report = write_calibration_report(folder.path)
        if named and named != own_path.resolve() and earlier != record.profile:
            if earlier:
                folder.write(PREVIOUS_FILE, named.read_bytes())
            named.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(named, record.profile.to_json())
        folder.finish()
    return Calibration(
        record.profile,
        named or own_path,
        folder.path,
        report,
        record.trials,
        record.rig["backend"],
        record.radio,
        record.left_out,
    )


def _measure_into(
    folder: RunFolder,
    settings: RigSettings,
    plan: CalibrationPlan,
    earlier: Profile | None,
    compare: bool,
    progress: Progress,
) -> CalibrationRecord:
    check_same_rig(folder, {"settings": settings.to_table()})
    begun = folder.record(CalibrationRecord) if folder.get("profile") else None

    def keep(done: list[str], profile: Profile) -> None:
        folder.save(
            CalibrationRecord(
                routines=done, seed=plan.seed, rig=described, profile=profile, radio=work.radio, left_out=work.left_out
            )
        )
        folder.write(PROFILE_FILE, profile.to_json())

    try:
        with open_rig(settings) as rig:
            rig.begin_point(plan.seed, 0)
            described, work = rig.describe(), schedule(rig, plan)
            if compare and (work.analyser or not (work.rig.has("tx") and work.rig.has("rx"))):
                raise InputError("`--compare` sends frames, so it needs a transmitter and a receiver: leave it out")
            check_same_rig(folder, described)
            finished = FinishedRoutines(begun.routines, begun.profile) if begun else None
            with showing_captures(work.rig):
                measure_profile(rig, plan, earlier and if_of_this_rig(earlier, rig), progress, keep, finished)
    except MeasurementError as error:
        if done := folder.get("routines"):
            error.add_note(
                f"What was measured ({', '.join(done)}) is in {folder.path / PROFILE_FILE}. While the rig file stays "
                f"as it is, the same command with `--out {folder.path}` resumes from there."
            )
        raise
    return folder.record(CalibrationRecord)


def _check_writable(path: Path) -> None:
    """Find out before measuring, not after, that the profile cannot be replaced."""
    try:
        TemporaryFile(dir=next(parent for parent in path.parents if parent.exists())).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Name a profile in another place.") from None
