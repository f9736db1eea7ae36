"""Frequency, gain and sample rate of one Pluto, kept as last read back so that a new connection can restore them."""

from dataclasses import dataclass

from firmware_interface import pluto_ranges
from firmware_interface.errors import InputError
from firmware_interface.pluto.session import Direction, PlutoSession
from firmware_interface.settings import RadioRanges, RadioSettings, Range

LO_CHANNELS = {"rx": "altvoltage0", "tx": "altvoltage1"}
UNLOCK_STEPS = (
    "A stock Pluto stops at 3.8 GHz. To unlock it, log in (`ssh root@ADDRESS`, password `analog`), run "
    "`fw_setenv attr_name compatible`, `fw_setenv attr_val ad9364` and `fw_setenv compatible ad9364`, then `reboot`. "
    "If that changes nothing, check with `fw_printenv` that the values were kept, and reflash the firmware if not."
)
READ_BACK_HZ = 20  # the synthesisers step by about 5 Hz
READ_BACK_DB = 0.01  # far below the smallest step of gain, 0.25 dB
_MIN_BANDWIDTH_HZ = 200_000
_MAX_BANDWIDTH_HZ = {"rx": 56_000_000, "tx": 40_000_000}


@dataclass
class SampleClock:
    """A Pluto has one sample rate for both directions."""

    rate_hz: float
    directions: tuple[Direction, ...]

    def apply(self, session: PlutoSession, rate_hz: float) -> None:
        """This calibrates, and so transmits: see `TransmitGuard`."""
        session.set_checked("sample_rate", round(rate_hz), READ_BACK_HZ)
        # The radio rounds its report down, so the request is nearer the truth, and is the same on both radios.
        self.rate_hz = float(round(rate_hz))
        for direction in self.directions:
            session.bypass_fpga_filter(direction)
            bandwidth_hz = min(max(round(rate_hz), _MIN_BANDWIDTH_HZ), _MAX_BANDWIDTH_HZ[direction])
            session.set(f"{direction}_rf_bandwidth", bandwidth_hz)


class Tuning:
    """One direction's settings. `ranges` exists once `read_ranges` has run."""

    def __init__(self, direction: Direction, clock: SampleClock, frequency_hz: float, gain_db: float) -> None:
        self.direction = direction
        self.clock = clock
        self.frequency_hz = frequency_hz
        self.gain_db = gain_db
        self.ranges: RadioRanges

    def settings(self) -> RadioSettings:
        return RadioSettings(self.frequency_hz, self.clock.rate_hz, self.gain_db)

    def read_ranges(self, session: PlutoSession) -> None:
        highest_rate_hz = session.read_range("voltage0", False, "sampling_frequency").high
        rates = pluto_ranges.SAMPLE_RATE_HZ
        receives = self.direction == "rx"
        self.ranges = RadioRanges(
            frequency_hz=session.read_range(LO_CHANNELS[self.direction], True, "frequency"),
            # The radio lists the lowest rate of its present filter, and pyadi-iio swaps filters as needed.
            sample_rate_hz=Range(rates.low, min(rates.high, highest_rate_hz), rates.step),
            # Every Pluto has the same transmit gains, but firmware up to v0.29 lists them as attenuation in mdB.
            gain_db=session.read_range("voltage0", False, "hardwaregain") if receives else pluto_ranges.TX_GAIN_DB,
        )

    def refuse_if_locked(self, name: str, frequency_hz: float) -> None:
        """Explain a frequency that this radio would reach if it were unlocked."""
        offered, unlocked = self.ranges.frequency_hz, pluto_ranges.RX_FREQUENCY_HZ
        if unlocked.low <= frequency_hz <= unlocked.high and not offered.low <= frequency_hz <= offered.high:
            raise InputError(
                f"{name} tunes from {offered.low / 1e6:g} to {offered.high / 1e6:g} MHz, "
                f"not to {frequency_hz / 1e6:g} MHz. {UNLOCK_STEPS}"
            )

    def refuse_if_halved(self, name: str, rate_hz: float) -> None:
        """Explain a rate that this radio would reach with one chain."""
        highest_hz = self.ranges.sample_rate_hz.high
        if highest_hz < rate_hz <= pluto_ranges.SAMPLE_RATE_HZ.high:
            raise InputError(
                f"{name} stops at {highest_hz / 1e6:g} MS/s, below sample_rate_hz = {rate_hz:g}, as a radio in 2r2t "
                "mode does. Lower the rate, or log in to the radio, run `fw_setenv mode 1r1t`, then `reboot`."
            )

    def apply_frequency(self, session: PlutoSession, frequency_hz: float) -> None:
        accepted_hz = session.set_checked(f"{self.direction}_lo", round(frequency_hz), READ_BACK_HZ)
        # At an end of the range it can read back just outside, which the radio would refuse on reconnection.
        self.frequency_hz = self.ranges.frequency_hz.nearest(accepted_hz)
        self.read_ranges(session)
