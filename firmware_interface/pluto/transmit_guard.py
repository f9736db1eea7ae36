"""The only writes that can put anything on the air, held to the rig's limits, and the ones that end it.

Every Pluto transmits when its rate or a bandwidth is written, even one that only receives: it calibrates with a tone
on its present transmit carrier.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from firmware_interface.errors import InputError
from firmware_interface.pluto.firmware import FIRST_WITH_MANAGED_LO, parse_version
from firmware_interface.pluto.session import PlutoSession
from firmware_interface.pluto.tuning import LO_CHANNELS, READ_BACK_DB, READ_BACK_HZ
from firmware_interface.pluto_ranges import TX_GAIN_DB
from firmware_interface.settings import TransmitLimits

_TONE_GENERATORS_PER_CHAIN = 4
_LO_POWERDOWN = (LO_CHANNELS["tx"], True, "powerdown")


def silence(session: PlutoSession) -> None:
    """Switch off all four sources of emission, on every chain: LO, gain, waveform and tone generators."""
    session.write(*_LO_POWERDOWN, 1)
    mute(session)
    session.close_buffer("tx")
    generators = _TONE_GENERATORS_PER_CHAIN * session.chains
    session.set("dds_scales", [0] * generators)
    session.set("dds_enabled", [False] * generators)


def mute(session: PlutoSession) -> None:
    for chain in range(session.chains):
        session.set_checked(_gain_of(chain), TX_GAIN_DB.low, READ_BACK_DB)


def is_powered(session: PlutoSession) -> bool:
    return session.read(*_LO_POWERDOWN) == "0"


def _gain_of(chain: int) -> str:
    return f"tx_hardwaregain_chan{chain}"


class TransmitGuard:
    """Checks what is about to be written and what the radio holds, whatever a caller believes of either."""

    def __init__(self, name: str, limits: TransmitLimits) -> None:
        self._name = name
        self._limits = limits

    def set_gain(self, session: PlutoSession, gain_db: float) -> float:
        """Set the first chain's gain, and return its read-back. A second chain stays muted."""
        if not gain_db <= self._limits.max_gain_db:
            raise InputError(
                f"{self._name}: gain_db = {gain_db:g} is above max_tx_gain_db = {self._limits.max_gain_db:g}"
            )
        return session.set_checked(_gain_of(0), gain_db, READ_BACK_DB)

    def power_up(self, session: PlutoSession, carrier_hz: float) -> None:
        """Power the LO of a muted radio."""
        self._require_carrier(session, carrier_hz)
        session.write(*_LO_POWERDOWN, 0)

    @contextmanager
    def calibrating(self, session: PlutoSession, carrier_hz: float) -> Iterator[None]:
        """For writes that calibrate. Firmware that may not power the LO for that has it powered. It ends muted."""
        mute(session)
        version = parse_version(session.firmware)
        if (version and version >= FIRST_WITH_MANAGED_LO) or is_powered(session):
            self._require_carrier(session, carrier_hz)
            yield
            return
        try:
            self.power_up(session, carrier_hz)
            yield
        finally:
            session.write(*_LO_POWERDOWN, 1)

    def is_on_within_limits(self, session: PlutoSession, sample_rate_hz: float) -> bool:
        return (
            is_powered(session)
            and self._allows(session.get("tx_lo"), sample_rate_hz)
            and all(session.get(_gain_of(chain)) <= self._limits.max_gain_db for chain in range(session.chains))
        )

    def move_into_band(self, session: PlutoSession, sample_rate_hz: float) -> float:
        """Give a silent transmitter a carrier on which it may calibrate, and return that."""
        if self._allows(carrier_hz := session.get("tx_lo"), sample_rate_hz):
            return carrier_hz
        offered = session.read_range(LO_CHANNELS["tx"], True, "frequency")
        low_hz, high_hz = self._limits.allowed_band_hz
        if high_hz < offered.low or low_hz > offered.high:
            raise InputError(
                f"{self._name} sends a tone when it calibrates, and cannot tune into allowed_band_hz "
                f"({low_hz / 1e6:g} to {high_hz / 1e6:g} MHz) for that. Allow a band between "
                f"{offered.low / 1e6:g} and {offered.high / 1e6:g} MHz, or unlock the radio (see docs/bench.md)."
            )
        middle_hz = (offered.nearest(low_hz) + offered.nearest(high_hz)) / 2
        return session.set_checked("tx_lo", round(middle_hz), READ_BACK_HZ)

    def _require_carrier(self, session: PlutoSession, carrier_hz: float) -> None:
        """If another program has moved the LO, this error makes the link reconnect, which puts it back."""
        self._limits.check_band(carrier_hz, 0)
        if abs((found_hz := session.get("tx_lo")) - carrier_hz) > READ_BACK_HZ:
            raise OSError(errno.EPROTO, f"tx_lo reads back as {found_hz}, not {carrier_hz:.0f}")

    def _allows(self, carrier_hz: float, sample_rate_hz: float) -> bool:
        try:
            self._limits.check_band(carrier_hz, sample_rate_hz)
        except InputError:
            return False
        return True
