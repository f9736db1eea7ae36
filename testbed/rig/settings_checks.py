"""What a rig file must satisfy as a whole, before any device is opened."""

import re
from collections.abc import Mapping, Sequence

from firmware_interface import pluto_ranges
from firmware_interface.contract import Kind
from firmware_interface.errors import InputError
from firmware_interface.radio_keys import RadioKeys
from firmware_interface.settings import RadioRanges
from testbed.rig.choices import DeviceChoice, SimulatedInstrument, tag_of
from testbed.rig.device_tables import KIND_OF_MAIN

MAX_DEVICES = 64
SIMULATED_TAGS = {"sim", "emulated"}


def check_names(names: Sequence[str]) -> None:
    """Check the names besides tx, rx and the panel, which become column names and options of a node."""
    if len(names) > MAX_DEVICES:
        raise InputError(f"the rig has {len(names)} named devices, and the limit is {MAX_DEVICES}")
    for name in names:
        if name in (*KIND_OF_MAIN, "ris"):
            main = "panel" if name == "ris" else name
            raise InputError(f"the name {name} is that of the rig's main {KIND_OF_MAIN[main]}: state it as [{main}]")
        if not re.fullmatch("[a-z][a-z0-9_]{0,31}", name):
            raise InputError(f"{name!r} cannot name a device: use a letter, then up to 31 letters, digits and _")
        if names.count(name) > 1:
            raise InputError(f"two devices are named {name}: rename one")


def check_one_air(devices: Mapping[str, DeviceChoice], kinds: Mapping[str, Kind], has_stage: bool) -> None:
    if not devices:
        raise InputError('every device is "none": name at least one (see docs/rigs.md)')
    tags = {name: tag_of(device) for name, device in devices.items() if kinds[name] != "instrument"}
    listed = ", ".join(f"{name}: {getattr(devices[name], 'reference', tag)}" for name, tag in tags.items())
    if len(set(tags.values())) > 1 and SIMULATED_TAGS & set(tags.values()):
        raise InputError(
            f"the devices are {listed}, but simulated or emulated radios and panels share one air, so it is all of "
            'them or none. A device left out is "sim", and one that is not there is { device = "none" }.'
        )
    is_real = not has_stage and set(tags.values()) - SIMULATED_TAGS
    for name, device in devices.items():
        if is_real and isinstance(device, SimulatedInstrument):
            raise InputError(
                f"instruments.{name} is simulated, and cannot act on {listed}: "
                'give it your own class, as device = "file.py:Class" (see docs/own-devices.md)'
            )


def check_radio_keys(name: str, kind: Kind, keys: RadioKeys) -> None:
    if name in KIND_OF_MAIN:
        elsewhere = {"position_m": f"bench.{name}_m", "gain_db": f"{name}_gain_db", "max_gain_db": "max_tx_gain_db"}
        for key, place in elsewhere.items():
            if getattr(keys, key) is not None:
                raise InputError(f"{name}.{key} is for a radio with a name of its own: for {name}, use {place}")
    elif kind == "receiver" and keys.max_gain_db is not None:
        raise InputError(f"receivers.{name}.max_gain_db is a transmitter's ceiling: remove it")


def pluto_ranges_on_air(name: str, kind: Kind, keys: RadioKeys, frequency_hz: float) -> RadioRanges:
    """The ranges of an unlocked Pluto at this carrier, which is refused if the radio cannot reach it."""
    radio_hz, tunable = keys.radio_hz(frequency_hz), pluto_ranges.RX_FREQUENCY_HZ
    if keys.converter is None:
        remedy = "That is a Pluto's range. For a carrier beyond it, give the radio a `converter`."
        tunable.check(frequency_hz, "frequency_hz", remedy)
    else:
        tunable.check(radio_hz, f"{name}'s own frequency", "Check frequency_hz, and its converter's lo_hz.")
        tunable = keys.converter.on_air_range(tunable)
    gains_db = pluto_ranges.TX_GAIN_DB if kind == "transmitter" else pluto_ranges.rx_gain_db(radio_hz)
    return RadioRanges(tunable, pluto_ranges.SAMPLE_RATE_HZ, gains_db)
