"""Waveforms by name: ours, or a user's class, with any settings in brackets."""

from firmware_interface.errors import InputError
from firmware_interface.user_code import load_reference
from testbed.phy.modem.waveform import Waveform
from testbed.phy.parts import DEFAULT_WAVEFORM, make_part, settings_of, settings_text, split_settings
from testbed.store.own_code import is_reference

BUILT_IN = {
    DEFAULT_WAVEFORM: "testbed.phy.modem.single_carrier:SingleCarrier",
    "ofdm": "testbed.phy.ofdm:Ofdm",
}


def load_waveform(waveform: str | Waveform | type[Waveform]) -> Waveform:
    """From a name, "file.py:Name", either with settings as in "ofdm(subcarriers=256)", a class or an instance."""
    found, settings = split_settings(waveform) if isinstance(waveform, str) else (waveform, {})
    if isinstance(found, str) and (found.lower() in BUILT_IN or is_reference(found)):
        found = load_reference(BUILT_IN.get(found.lower(), found), "waveform")
    if isinstance(found, type) and issubclass(found, Waveform):
        return make_part(found, settings)
    if isinstance(found, Waveform) and not settings:
        return found
    raise InputError(
        f"no waveform {str(waveform)[:80]!r}: give one of {', '.join(BUILT_IN)}, with any settings as in "
        '"single-carrier(samples_per_symbol=4)", or a subclass of testbed.Waveform, itself or as "file.py:Name"'
    )


def waveform_name(waveform: Waveform, kind: type | None = None) -> str:
    """The name of its class, or of `kind`, with the settings that differ from their defaults.

    `load_waveform` takes the name of a built-in waveform.
    """
    kind = kind or type(waveform)
    return (built_in_name(kind) or kind.__name__) + settings_text(settings_of(waveform, kind))


def name_on_the_air(waveform: Waveform) -> str:
    """The name of the class that modulates, so that a subclass with another receiver hears the same bursts."""
    return waveform_name(waveform, next(kind for kind in type(waveform).__mro__ if "modulate" in vars(kind)))


def built_in_name(kind: type) -> str | None:
    for name, reference in BUILT_IN.items():
        package, _, class_name = reference.partition(":")
        if kind.__name__ == class_name and kind.__module__.startswith(package):
            return name
    return None
