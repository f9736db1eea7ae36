"""The whole of `ris-testbed calibrate` and `ris-testbed twin`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import msgspec
from msgspec.structs import replace

from calibration.profile import Profile, load_profile
from firmware_interface.errors import InputError
from testbed.calibrate.comparison import Trial, compare_link
from testbed.calibrate.costs import MOST_COST_DB, Cost, Costs, check_target, impairment_costs
from testbed.calibrate.plots import costs_figure
from testbed.calibrate.report import PROFILE_FILE, CalibrationRecord, write_calibration_report
from testbed.calibrate.routines import Plan, measure_profile
from testbed.calibrate.twin import twin_settings, write_twin_files
from testbed.folders import check_unused, new_folder, write_atomically
from testbed.models import LinkModel, load_model
from testbed.progress import Progress, no_progress
from testbed.reports.page import Plot, Section, Table, write_report
from testbed.rig import RigSettings, load_rig, open_rig
from testbed.tables import csv_text
from testbed.versions import versions

PREVIOUS_FILE = "previous-profile.json"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibration:
    profile: Profile
    profile_path: Path
    """The one that the rig file names, or else the one in `folder`."""
    folder: Path
    report: Path
    trials: list[Trial]
    backend: str


@dataclass(frozen=True)
class Twin:
    rig_file: Path
    corrected_rig_file: Path
    report: Path | None
    costs: Costs | None


def calibrate_rig(
    rig: str | Path | RigSettings = "sim",
    out: str | Path | None = None,
    plan: Plan | None = None,
    compare: bool = False,
    progress: Progress = no_progress,
) -> Calibration:
    """Measure the rig's uncorrected devices, and write a new folder.

    If the rig file names a profile, that file is replaced once all else has succeeded. It keeps the results that
    `plan` leaves out, and the folder gets a copy of it as it was.
    """
    settings, plan = load_rig(rig), plan or Plan()
    routines = plan.routines()
    named = None if settings.profile is None else Path(settings.profile).resolve()
    earlier = load_profile(named) if named and named.exists() else None
    _check_places(None if out is None else check_unused(out), named)
    with open_rig(replace(settings, profile=None)) as opened:
        opened.begin_point(plan.seed, 0)
        described = opened.describe()
        profile = measure_profile(opened, plan, earlier, progress)

    record = CalibrationRecord(routines=routines, seed=plan.seed, rig=described, versions=versions(), profile=profile)
    folder = new_folder(out, "calibration")
    write_atomically(folder / PROFILE_FILE, profile.to_json())
    record.save(folder)
    load_profile(folder / PROFILE_FILE)  # what cannot be read back must not replace what can
    if compare:
        record.trials = compare_link(settings, folder / PROFILE_FILE, plan.seed, progress)
        record.save(folder)
    report = write_calibration_report(folder)
    if named and named != (folder / PROFILE_FILE).resolve():
        if earlier:
            write_atomically(folder / PREVIOUS_FILE, named.read_bytes())
        named.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(named, profile.to_json())
    return Calibration(profile, named or folder / PROFILE_FILE, folder, report, record.trials, record.rig["backend"])


def _check_places(*paths: Path | None) -> None:
    """Find out before measuring, not after, that a result cannot be saved."""
    for path in (paths[0] or Path("runs", "calibration"), *filter(None, paths[1:])):
        try:
            TemporaryFile(dir=next(parent for parent in path.absolute().parents if parent.exists())).close()
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None


def make_twin(
    profile: str | Path | Profile,
    out: str | Path | None = None,
    scheme: str | Path | LinkModel | None = "64qam",
    ser: float = 1e-3,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Twin:
    """Write the twin's rig files to a new folder and, unless `scheme` is None, a report of what each impairment costs.

    `profile` may also be a calibration's folder.
    """
    if not isinstance(profile, Profile):
        profile = load_profile(Path(profile, PROFILE_FILE) if Path(profile).is_dir() else profile)
    model = None if scheme is None else load_model(scheme)
    check_target(ser)
    twin_settings(profile)  # refuses a profile that lacks something, before a folder is made
    folder = new_folder(out, "twin")
    if profile.elements is None:
        _log.warning("the profile has no element responses, so the twin's panel does nothing: calibrate the panel too")
    files = write_twin_files(profile, folder)
    if model is None:
        return Twin(*files, None, None)
    costs = impairment_costs(profile, load_rig(files[0]), load_rig(files[1]), model, ser, seed, progress)
    every = [*costs.alone, *costs.together]
    write_atomically(
        folder / "results.csv", csv_text([("cause", "cost_db"), *map(msgspec.structs.astuple, every)]).encode()
    )
    caption = (
        f"At tx gain {profile.setup.tx_gain_db:g} dB, to about 0.1 dB. Blue: each alone, on ideal radios. Together, "
        "they can cost more than their sum."
    )
    blocks: list[Plot | Table] = [
        Plot("costs", costs_figure(costs), caption),
        Table(("Impairment", "Cost"), [(cost.cause, cost_text(cost)) for cost in every]),
    ]
    summary = (
        f"Simulated, from the profile with SHA-256 {profile.digest[:12]}. With ideal radios, {costs.scheme} needs an "
        f"Es/N0 of {costs.ideal_esn0_db:.1f} dB for a symbol error rate of {ser:g}."
    )
    return Twin(*files, write_report(folder, "Twin", summary, [Section("What each impairment costs", blocks)]), costs)


def cost_text(cost: Cost) -> str:
    return (
        f"over {MOST_COST_DB:g} dB: an error floor" if cost.cost_db is None else f"{round(cost.cost_db, 1) + 0:.1f} dB"
    )
