"""Opens a device from its class. The user's classes and our simulated instruments come in by this one way."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from firmware_interface.contract import Device, DeviceSetup, Kind, Panel, Radio, Receiver, Transmitter
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.instrument import Instrument
from firmware_interface.user_code import load_reference

BASE_OF_KIND: dict[Kind, type[Device]] = {
    "transmitter": Transmitter,
    "receiver": Receiver,
    "panel": Panel,
    "instrument": Instrument,
}
SAFETY_METHODS: dict[Kind, tuple[str, ...]] = {
    "transmitter": ("close", "stop", "transmit", "set_gain", "set_frequency", "set_sample_rate"),
    "instrument": ("silence",),
}
"""The methods that silence a device and keep it within the limits. Each calls its underscored namesake."""
RATE_TOLERANCE = 1e-4
CARRIER_TOLERANCE = 1e-2
"""How far a radio's read-back may be from what was asked. Both are shares of the sample rate."""


def load_class(reference: str, name: str, kind: Kind) -> type[Device]:
    """The class that a rig file names for the device `name`. This runs the user's code."""
    device_class, base = load_reference(reference, f"{name}.device"), BASE_OF_KIND[kind]
    if not (isinstance(device_class, type) and issubclass(device_class, base)):
        raise InputError(f'{name}.device = "{reference}" must be a subclass of testbed.{base.__name__}')
    if missing := sorted(getattr(device_class, "__abstractmethods__", ())):
        raise InputError(f"{name}: {device_class.__name__} lacks {', '.join(missing)}: see docs/own-devices.md")
    for method in SAFETY_METHODS.get(kind, ()):
        if getattr(device_class, method) is not getattr(base, method):
            raise InputError(
                f"{name}: {device_class.__name__} replaces `{method}`, which keeps a transmitter safe: "
                f"name your method `_{method}`, and `{method}` will call it"
            )
    return device_class


def open_class(device_class: type[Device], setup: DeviceSetup, options: Mapping[str, Any]) -> Device:
    """The open device: a radio tuned, and a transmitter silent at its lowest gain. A failure leaves nothing open."""
    device = construct(device_class, setup, options)
    with ExitStack() as on_failure:
        on_failure.callback(device.close)
        if isinstance(device, Instrument):
            device.silence()
        if isinstance(device, Transmitter):
            device.stop()  # an earlier program may have left it on
            device.borrow_gain(_lowest_gain_db(device))
            setup.limits.check_band(setup.frequency_hz, setup.sample_rate_hz)
        if isinstance(device, Radio):
            device.tune_at_opening(setup.frequency_hz, setup.sample_rate_hz)
            _check_tuned(device, setup)
        if isinstance(device, Transmitter):
            device.borrow_gain(_lowest_gain_db(device))  # the range may differ in this band
        on_failure.pop_all()
    return device


def construct(device_class: type[Device], setup: DeviceSetup, options: Mapping[str, Any]) -> Device:
    """The device as its constructor leaves it, held to the rig's limits."""
    signature, class_name = inspect.signature(device_class), device_class.__name__
    # A rig file's keys are in any letter case, and a parameter may be named `power_dBm`.
    spelled = {key.lower(): key for key in signature.parameters}
    options = {spelled.get(key, key): value for key, value in options.items()}
    try:
        signature.bind(setup, **options)
    except TypeError as error:
        keys = ", ".join(list(signature.parameters)[1:]) or "none"
        raise InputError(
            f"{setup.name}: {class_name}(setup, ...) does not fit its table in the rig file: {error}. Its keys: {keys}"
        ) from None
    try:
        device = device_class(setup, **options)  # type: ignore[arg-type]
    except DeviceError as error:
        error.device = setup.name
        raise
    except device_class.faults as error:
        raise DeviceError(
            f"{setup.name}: {class_name} cannot open: {type(error).__name__}: {error}. Check its connection, and its "
            "keys in the rig file",
            setup.name,
        ) from error
    if not isinstance(getattr(device, "name", None), str):
        raise InputError(f"{setup.name}: {class_name}.__init__ must call `super().__init__(setup.name, ...)`")
    device.key = setup.name
    if isinstance(device, Transmitter):
        device.limits = setup.limits
    return device


def _check_tuned(radio: Radio, setup: DeviceSetup) -> None:
    """Many radios take the nearest tuning that they have, while every measurement reckons with the rig's."""
    tuned = radio.settings()
    for key, tolerance in (("sample_rate_hz", RATE_TOLERANCE), ("frequency_hz", CARRIER_TOLERANCE)):
        asked_hz, taken_hz = getattr(setup, key), getattr(tuned, key)
        if not abs(taken_hz - asked_hz) <= tolerance * setup.sample_rate_hz:
            raise InputError(
                f"{radio.name} was asked for {key} = {asked_hz:.0f}, and took {taken_hz:.0f}: "
                f"give the rig file a {key} that this radio has"
            )


def _lowest_gain_db(tx: Transmitter) -> float:
    gains_db = tx.ranges().gain_db
    if gains_db.low > tx.limits.max_gain_db:
        key = "max_tx_gain_db" if tx.key == "tx" else f"transmitters.{tx.key}.max_gain_db"
        raise InputError(
            f"{tx.name} has gains from {gains_db.low:g} to {gains_db.high:g} dB, all above the rig's ceiling of "
            f"{tx.limits.max_gain_db:g}: set {key} to the highest that your receiver and your licence allow"
        )
    return gains_db.low
