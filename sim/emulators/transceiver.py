"""The settings of a Pluto's AD936x transceiver and tone generators, and what each accepts."""

import errno
from dataclasses import dataclass, field

import numpy as np

from firmware_interface import pluto_ranges
from firmware_interface.samples import IQ
from firmware_interface.settings import Range
from sim.emulators.iio_tree import refusal
from sim.emulators.tones import GeneratorTone, tone_generator_waveform
from sim.radios import CRYSTAL_HZ, RadioState

CRYSTAL_RANGE_HZ = Range(39_992_000, 40_008_000, 1)
_LOWEST_UNFILTERED_RATE_HZ = 2_083_333
_BASEBAND_PLL_MODULUS = 2_088_960
_HIGHEST_BASEBAND_PLL_HZ = 1_430_000_000
_SYNTHESISER_STEP_HZ = 2 * CRYSTAL_HZ / 8_388_593


def within(limits: Range, value: float) -> float:
    if not limits.low <= value <= limits.high:
        raise refusal(errno.EINVAL)
    return limits.nearest(value)


@dataclass
class Chain:
    """One direction, from its LO to its converter."""

    frequency_hz: int
    gain_db: float
    bandwidth_hz: int = 18_000_000
    powerdown: int = 0
    fpga_factor: int = 1
    """8 while the FPGA's own decimator or interpolator is in the path."""


@dataclass
class ToneGenerator:
    frequency_hz: int = 1_000_000
    scale: float = 0.0
    phase_millidegrees: int = 0


@dataclass
class Transceiver:
    """The defaults are the state after boot."""

    unlocked: bool
    chains: int = 1
    """2 in 2r2t mode. The second chains share the first ones' LOs, rate and bandwidths."""
    rx: Chain = field(default_factory=lambda: Chain(2_400_000_000, 71.0))
    tx: Chain = field(default_factory=lambda: Chain(2_450_000_000, -10.0))
    second_tx_gain_db: float = -10.0
    calibrated_at_hz: int = 2_450_000_000
    """The carrier of the transmitter's last calibration."""
    rate_hz: int = 30_720_000
    gain_control_mode: str = "slow_attack"
    fir_taps: int = 0
    fir_factor: int = 0
    fir_enabled: int = 0
    xo_correction_hz: int = int(CRYSTAL_HZ)
    loopback: int = 0
    tones: list[ToneGenerator] = field(init=False)
    """Four for each chain."""
    tones_enabled: int = 1
    other: dict[str, str] = field(default_factory=dict)
    """Settings that are stored and have no effect on the air."""

    def __post_init__(self) -> None:
        self.tones = [ToneGenerator() for _ in range(4 * self.chains)]

    @property
    def tx_gains_db(self) -> list[float]:
        return [self.tx.gain_db, self.second_tx_gain_db][: self.chains]

    @property
    def reported_rate_hz(self) -> int:
        """The kernel works the rate out again from the PLL's words and rounds down, so it can read 1 Hz low."""
        divider = 2 ** int(np.log2(_HIGHEST_BASEBAND_PLL_HZ / self.rate_hz))
        steps = round(self.rate_hz * divider * _BASEBAND_PLL_MODULUS / self.xo_correction_hz)
        return steps * self.xo_correction_hz // _BASEBAND_PLL_MODULUS // divider

    def frequency_range(self, chain: Chain) -> Range:
        if not self.unlocked:
            return pluto_ranges.STOCK_FREQUENCY_HZ
        return pluto_ranges.TX_FREQUENCY_HZ if chain is self.tx else pluto_ranges.RX_FREQUENCY_HZ

    def gain_range(self, chain: Chain) -> Range:
        return pluto_ranges.TX_GAIN_DB if chain is self.tx else pluto_ranges.rx_gain_db(chain.frequency_hz)

    def bandwidth_range(self, chain: Chain) -> Range:
        return Range(200_000, 40_000_000 if chain is self.tx else 56_000_000, 1)

    def rate_range(self) -> Range:
        factor = self.fir_factor if self.fir_enabled else 1
        return Range(_LOWEST_UNFILTERED_RATE_HZ // factor, pluto_ranges.SAMPLE_RATE_HZ.high // self.chains, 1)

    def set_frequency(self, chain: Chain, frequency_hz: int) -> None:
        within(self.frequency_range(chain), frequency_hz)
        # The oscillator runs at 6 to 12 GHz in whole steps, and is divided by a power of two.
        step_hz = _SYNTHESISER_STEP_HZ / 2 ** int(np.log2(12e9 / frequency_hz))
        chain.frequency_hz = round(round(frequency_hz / step_hz) * step_hz)
        chain.gain_db = self.gain_range(chain).nearest(chain.gain_db)

    def set_gain(self, chain: Chain, gain_db: float) -> None:
        if chain is self.rx:
            if self.gain_control_mode != "manual":
                raise refusal(errno.EOPNOTSUPP)
            gain_db = max(int(gain_db), self.gain_range(chain).low)
        chain.gain_db = within(self.gain_range(chain), gain_db)

    def set_bandwidth(self, chain: Chain, bandwidth_hz: int) -> None:
        chain.bandwidth_hz = int(self.bandwidth_range(chain).nearest(bandwidth_hz))
        if not self.unlocked:
            chain.bandwidth_hz = min(chain.bandwidth_hz, 20_000_000)

    def set_rate(self, rate_hz: int) -> None:
        self.rate_hz = int(within(self.rate_range(), rate_hz))

    def set_converter_rate(self, chain: Chain, rate_hz: int) -> None:
        if rate_hz not in (self.reported_rate_hz, self.reported_rate_hz // 8):
            raise refusal(errno.EINVAL)
        chain.fpga_factor = 1 if rate_hz == self.reported_rate_hz else 8

    def load_fir(self, text: str) -> None:
        lines = [line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")]
        factors = [int(words[-1]) for words in lines if words[0] == "RX" and "DEC" in words]
        if factors not in ([1], [2], [4]):
            raise refusal(errno.EINVAL)
        self.fir_factor, self.fir_taps = factors[0], sum(not words[0].isalpha() for words in lines)

    def fir_summary(self) -> str:
        return f"FIR Rx: {self.fir_taps},{self.fir_factor} Tx: {self.fir_taps},{self.fir_factor}"

    def enable_fir(self, enabled: int) -> None:
        if (enabled and not self.fir_taps) or (not enabled and self.rate_hz < _LOWEST_UNFILTERED_RATE_HZ):
            raise refusal(errno.EINVAL)
        self.fir_enabled = int(bool(enabled))

    def path_rates(self) -> str:
        filtered_hz = self.rate_hz * (self.fir_factor if self.fir_enabled else 1)
        rates_hz = (32 * filtered_hz, 4 * filtered_hz, 4 * filtered_hz, 2 * filtered_hz, filtered_hz, self.rate_hz)
        return "BBPLL:{} DAC:{} T2:{} T1:{} TF:{} TXSAMP:{}".format(*rates_hz)

    def sends_tones(self, chain_number: int) -> bool:
        generators = self.tones[4 * chain_number : 4 * chain_number + 4]
        return bool(self.tones_enabled and any(tone.scale for tone in generators))

    def tone_waveform(self) -> IQ | None:
        """One period of the first chain's generators: the first two feed I, the others Q."""
        if not self.sends_tones(0):
            return None
        tones = [GeneratorTone(tone.frequency_hz, tone.scale, tone.phase_millidegrees / 1000) for tone in self.tones]
        return tone_generator_waveform(tones[:2], tones[2:4], self.rate_hz)

    def radio_state(self, chain: Chain) -> RadioState:
        rate_hz = self.rate_hz / chain.fpga_factor
        return RadioState(chain.frequency_hz, rate_hz, chain.gain_db, not chain.powerdown, self.xo_correction_hz)
