"""The whole of `ris-testbed twin`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from calibration.profile import Profile, load_profile
from testbed.apps.calibrate.costs import check_target, impairment_costs
from testbed.apps.calibrate.record import PROFILE_FILE, Costs, TwinRecord
from testbed.apps.calibrate.report import write_twin_report
from testbed.apps.calibrate.twin import shortcomings, write_twin_files
from testbed.phy.models import LinkModel, load_model
from testbed.rig import load_rig
from testbed.rig.live.publishing import publishing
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
    radio: str | None = None,
) -> Twin:
    """Make a twin, which is a simulated rig with the faults of a calibrated bench.

    Its rig files and report are written to a new folder. `profile` may also be a calibration's folder.

    Unless `scheme` is None, also find the dB that each impairment costs it at the symbol error rate `ser`.
    A twin has one link: that of tx and rx, or of the named `radio`, by default the one that the folder measured.
    """
    if not isinstance(profile, Profile):
        if (path := Path(profile)).is_dir():
            radio = radio or (RunFolder.read(path).get("radio") if RunFolder.is_one(path) else None)
            path /= PROFILE_FILE
        profile = load_profile(path)
    digest, profile = profile.digest, profile.of_radio(None if radio in ("tx", "rx") else radio)
    model = None if scheme is None or profile.setup.analyser else load_model(scheme)
    check_target(ser)
    record = TwinRecord(profile_sha256=digest, setup=profile.setup, seed=seed, notes=shortcomings(profile))
    with (
        RunFolder.open(out, "twin", {"profile_sha256": digest, "radio": radio, "seed": seed}) as folder,
        publishing(folder, "Twin", progress) as progress,
    ):
        rig_file, corrected_rig_file = write_twin_files(profile, digest, folder)
        folder.save(record)
        for note in record.notes:
            _log.warning(note)
        if model is not None:
            twins = load_rig(rig_file), load_rig(corrected_rig_file)
            record.costs = impairment_costs(profile, *twins, model, ser, seed, progress)
            folder.save(record)
        report = write_twin_report(folder.path)
        folder.finish()
    return Twin(folder.path, rig_file, corrected_rig_file, report, record.costs)
