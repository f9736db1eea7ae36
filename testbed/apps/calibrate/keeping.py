"""Which results of an earlier calibration still hold."""

import logging
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from calibration.profile import Identity, Profile
from testbed.apps.calibrate.plan import GROUPS, TASKS
from testbed.rig import Rig
from testbed.rig.profile_match import mismatches

_log = logging.getLogger(__name__)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def if_of_this_rig(earlier: Profile, rig: Rig) -> Profile | None:
    """`earlier` with the devices' present serial numbers, or None with a warning if it is of other devices."""
    identity = Identity.of(rig)
    if found := mismatches(earlier, identity, rig.settings):
        _log.warning("the old profile held for other devices (%s), so none of its results is kept", "; ".join(found))
        return None
    infos = {role: info for role, info in identity.infos.items() if role in earlier.devices.infos}
    return replace(earlier, devices=replace(earlier.devices, **infos, serials_cover_faults=True))


def results_of(profile: Profile, routines: Collection[str], other_dates: dict[str, datetime]) -> dict[str, Any]:
    """The fields that give another profile these routines' results, with their dates."""
    held = [name for name in TASKS if name in routines and getattr(profile, name) is not None]
    fields = [*held, "sample_clock"] if "clock" in held else held
    dates = {name: profile.measured_at.get(name, now()) for name in held}  # a twin's profile has no dates
    return {name: getattr(profile, name) for name in fields} | {"measured_at": other_dates | dates}


def still_valid(earlier: Profile | None, blank: Profile) -> Profile:
    """`blank`, with the results of `earlier` that hold for its devices and tuning. The others get a warning."""
    if earlier is None:
        return blank
    lapsed = _lapsed(earlier, blank)
    if dropped := [name for name in TASKS if name in lapsed and getattr(earlier, name)]:
        _log.warning("the old profile's %s held for other devices or another tuning: measure again", ", ".join(dropped))
    kept = replace(blank, **results_of(earlier, TASKS.keys() - lapsed, {}))
    if earlier.devices.differences(blank.devices) or not {"tx", "rx"} & blank.devices.infos.keys():
        return kept
    # Each named radio's part states its own tuning. It is of no use without the radio that it was measured against.
    return replace(
        kept,
        transmitters=earlier.transmitters if blank.devices.rx else {},
        receivers=earlier.receivers if blank.devices.tx else {},
    )


def _lapsed(earlier: Profile, blank: Profile) -> set[str]:
    then, setup, present = earlier.setup, blank.setup, blank.devices.infos
    has_other_converters = (then.tx.converter, then.rx.converter) != (setup.tx.converter, setup.rx.converter)
    if earlier.devices.differences(blank.devices):
        return set(TASKS)
    lapsed = set()
    if "panel" not in present:
        lapsed |= set(GROUPS["panel"])
    if not {"tx", "rx"} <= present.keys() or has_other_converters:
        lapsed |= TASKS.keys() - {"speed", "wiring"} - ({"elements", "contrast"} if setup.analyser else set())
    if earlier.devices.analyser != blank.devices.analyser:  # the two read on different scales
        lapsed |= {"elements", "contrast"}
    if then.frequency_hz != setup.frequency_hz:
        lapsed |= {"elements", "contrast", "gains", "iq", "phase_noise", "level"}
        if earlier.sample_clock:  # the converters' share of the carrier's offset changes with it
            lapsed |= {"clock", "drift"}
    if then.sample_rate_hz != setup.sample_rate_hz:
        lapsed |= {"gains", "iq", "phase_noise"}
    return lapsed
