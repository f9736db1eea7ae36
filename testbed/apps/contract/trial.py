"""What a check is given, and how it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from firmware_interface.contract import Device, Radio
from firmware_interface.errors import RisTestbedError
from testbed.rig.rig import Rig
from testbed.rig.settings import RigSettings


class BrokenPromiseError(Exception):
    """A device did something that the contract rules out."""


class CannotCheckError(Exception):
    """This rig lacks what the check needs."""


@dataclass(frozen=True)
class CheckedRig:
    """A rig that was opened for one check."""

    settings: RigSettings
    """As the rig file states them."""
    rig: Rig
    """In a check of a link, its `tx` and `rx` are that link's radios."""
    name: str
    """The name of the device under check."""

    @property
    def device(self) -> Device:
        return self.rig.devices[self.name]

    @property
    def radio(self) -> Radio:
        return cast(Radio, self.device)


def expect(kept: object, otherwise: str) -> None:
    if not kept:
        raise BrokenPromiseError(otherwise)


def expect_near(value: float, wanted: float, tolerance: float, what: str, remedy: str = "") -> None:
    expect(abs(value - wanted) <= tolerance, f"{what} is {value:.10g}, not {wanted:.10g}. {remedy}".strip())


@contextmanager
def expect_refusal(what: str, kind: type[RisTestbedError], naming: str) -> Iterator[None]:
    """The block must raise `kind`, with a message that holds `naming`."""
    try:
        yield
    except kind as error:
        expect(naming in str(error), f"{what} was refused with '{error}', which does not say '{naming}'")
    else:
        raise BrokenPromiseError(f"{what} was accepted: it must raise {kind.__name__}")
