"""A Pluto's three IIO devices, with each attribute wired to the emulator's state."""

import errno
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from firmware_interface import pluto_ranges
from firmware_interface.pluto.firmware import FIRST_WITH_GAINS_IN_DB, Version
from firmware_interface.settings import Range
from sim.emulators.iio_tree import Attribute, IioChannel, IioDevice, refusal
from sim.emulators.transceiver import CRYSTAL_RANGE_HZ, Chain, ToneGenerator, Transceiver, within

RECEIVE_DEVICE = "cf-ad9361-lpc"
TRANSMIT_DEVICE = "cf-ad9361-dds-core-lpc"
_GAIN_MODES = ("manual", "fast_attack", "slow_attack", "hybrid")
_TONE_NAMES = [f"TX{chain}_{part}_F{tone}" for chain in (1, 2) for part in "IQ" for tone in (1, 2)]
_ATTENUATION_MDB = Range(0, 89_750, 250)


class Board(Protocol):
    """What the attributes need of their radio."""

    chip: Transceiver
    version: Version

    def status_register(self, direction: str) -> Attribute: ...

    def rssi_db(self) -> float: ...

    def calibrate(self) -> None: ...


def build_devices(pluto: Board) -> list[IioDevice]:
    chip = pluto.chip
    fir = _calibrating(pluto, lambda: chip.fir_enabled, lambda text: chip.enable_fir(_whole(text)))
    rx_path = _signal_path(pluto, chip.rx) | _receiver_only(pluto)
    tx_path = _signal_path(pluto, chip.tx)
    phy = IioDevice(
        "iio:device0",
        "ad9361-phy",
        [
            _oscillator("altvoltage0", "RX_LO", chip, chip.rx),
            _oscillator("altvoltage1", "TX_LO", chip, chip.tx),
            IioChannel("voltage0", False, rx_path),
            IioChannel("voltage0", True, tx_path),
            *(_second_chains(chip, rx_path, tx_path) if chip.chains == 2 else []),
            IioChannel("out", False, {"voltage_filter_fir_en": fir}),
            IioChannel("temp0", False, {"input": Attribute(lambda: 36_000)}),
        ],
        {
            "filter_fir_config": Attribute(chip.fir_summary, chip.load_fir),
            "tx_path_rates": Attribute(chip.path_rates),
            "xo_correction": _field(chip, "xo_correction_hz", _whole_within(CRYSTAL_RANGE_HZ)),
            "xo_correction_available": _range(lambda: CRYSTAL_RANGE_HZ),
            "calib_mode": _stored(chip, "calib_mode", "auto"),
            "ensm_mode": _stored(chip, "ensm_mode", "fdd"),
        },
        {"loopback": _field(chip, "loopback", _whole_within(Range(0, 2, 1)))},
    )
    tones = [
        IioChannel(f"altvoltage{number}", True, _tone(chip, tone), _TONE_NAMES[number])
        for number, tone in enumerate(chip.tones)
    ]
    # The gaps in the numbering are the real radio's, and trip a script that does not look devices up by name.
    dac = IioDevice("iio:device2", TRANSMIT_DEVICE, _converter(chip, chip.tx, "le:S16/16>>0") + tones)
    adc = IioDevice("iio:device3", RECEIVE_DEVICE, _converter(chip, chip.rx, "le:S12/16>>0"))
    dac.debug_attributes["direct_reg_access"] = pluto.status_register("tx")
    adc.debug_attributes["direct_reg_access"] = pluto.status_register("rx")
    return [phy, dac, adc]


def _oscillator(channel_id: str, name: str, chip: Transceiver, chain: Chain) -> IioChannel:
    attributes = {
        "frequency": Attribute(lambda: chain.frequency_hz, lambda text: chip.set_frequency(chain, _whole(text))),
        "frequency_available": _range(lambda: chip.frequency_range(chain)),
        "powerdown": _field(chain, "powerdown", _flag),
    }
    return IioChannel(channel_id, True, attributes, name)


def _signal_path(pluto: Board, chain: Chain) -> dict[str, Attribute]:
    chip = pluto.chip
    if chain is chip.tx and pluto.version < FIRST_WITH_GAINS_IN_DB:
        gains = _range(lambda: _ATTENUATION_MDB)
    else:
        gains = _range(lambda: chip.gain_range(chain), decimals=6 if chain is chip.tx else 0)
    rate = _calibrating(pluto, lambda: chip.reported_rate_hz, lambda text: chip.set_rate(int(_decimal(text))))
    bandwidth = _calibrating(pluto, lambda: chain.bandwidth_hz, lambda text: chip.set_bandwidth(chain, _whole(text)))
    return {
        "sampling_frequency": _shared(rate),
        "sampling_frequency_available": _shared(_range(chip.rate_range)),
        "rf_bandwidth": _shared(bandwidth),
        "rf_bandwidth_available": _shared(_range(lambda: chip.bandwidth_range(chain))),
        "hardwaregain": Attribute(lambda: f"{chain.gain_db:.6f} dB", lambda text: chip.set_gain(chain, _gain(text))),
        "hardwaregain_available": gains,
        "rf_port_select": _stored(chip, f"port {chain is chip.tx}", "A" if chain is chip.tx else "A_BALANCED"),
    }


def _receiver_only(pluto: Board) -> dict[str, Attribute]:
    trackers = (f"{name}_tracking_en" for name in ("quadrature", "rf_dc_offset", "bb_dc_offset"))
    return {
        "gain_control_mode": _field(pluto.chip, "gain_control_mode", _gain_mode),
        "gain_control_mode_available": Attribute(lambda: " ".join(_GAIN_MODES), shared=True),
        "rssi": Attribute(lambda: f"{pluto.rssi_db():.2f} dB"),
        **{name: _shared(_stored(pluto.chip, name, "1")) for name in trackers},
    }


def _second_chains(chip: Transceiver, rx_path: dict[str, Attribute], tx_path: dict[str, Attribute]) -> list[IioChannel]:
    """They have no antennas, so the receiver's own settings are only stored."""
    rx_own = {
        "hardwaregain": _stored(chip, "second rx gain", "71.000000 dB"),
        "gain_control_mode": _stored(chip, "second gain mode", "slow_attack"),
    }
    tx_gain = _field(chip, "second_tx_gain_db", lambda text: within(pluto_ranges.TX_GAIN_DB, _gain(text)), "{:.6f} dB")
    return [
        IioChannel("voltage1", False, rx_path | rx_own),
        IioChannel("voltage1", True, tx_path | {"hardwaregain": tx_gain}),
    ]


def _converter(chip: Transceiver, chain: Chain, sample_format: str) -> list[IioChannel]:
    rate = Attribute(
        lambda: chip.reported_rate_hz // chain.fpga_factor, lambda text: chip.set_converter_rate(chain, _whole(text))
    )
    rates = Attribute(lambda: f"{chip.reported_rate_hz} {chip.reported_rate_hz // 8}")
    attributes = {"sampling_frequency": _shared(rate), "sampling_frequency_available": _shared(rates)}
    return [
        IioChannel(f"voltage{number}", chain is chip.tx, attributes, sample_format=sample_format)
        for number in range(2 * chip.chains)
    ]


def _tone(chip: Transceiver, tone: ToneGenerator) -> dict[str, Attribute]:
    return {
        "raw": _field(chip, "tones_enabled", _flag),
        "scale": _field(tone, "scale", lambda text: within(Range(-1, 1), _decimal(text)), "{:.6f}"),
        "frequency": _field(tone, "frequency_hz", lambda text: int(within(Range(0, chip.rate_hz / 2), _decimal(text)))),
        "phase": _field(tone, "phase_millidegrees", lambda text: int(within(Range(0, 360_000), _decimal(text)))),
    }


def _calibrating(pluto: Board, read: Callable[[], object], write: Callable[[str], None]) -> Attribute:
    def write_and_calibrate(text: str) -> None:
        write(text)
        pluto.calibrate()

    return Attribute(read, write_and_calibrate)


def _shared(attribute: Attribute) -> Attribute:
    return replace(attribute, shared=True)


def _field(owner: object, name: str, parse: Callable[[str], Any], form: str = "{}") -> Attribute:
    return Attribute(lambda: form.format(getattr(owner, name)), lambda text: setattr(owner, name, parse(text)))


def _stored(chip: Transceiver, key: str, default: str) -> Attribute:
    return Attribute(lambda: chip.other.get(key, default), lambda text: chip.other.update({key: text}))


def _range(current: Callable[[], Range], decimals: int = 0) -> Attribute:
    return Attribute(lambda: "[{0.low:.{1}f} {0.step:.{1}f} {0.high:.{1}f}]".format(current(), decimals))


def _whole(text: str) -> int:
    if not re.fullmatch(r"\d+", text):
        raise refusal(errno.EINVAL)
    return int(text)


def _whole_within(limits: Range) -> Callable[[str], int]:
    return lambda text: int(within(limits, _whole(text)))


def _flag(text: str) -> int:
    return int(_whole(text) != 0)


def _decimal(text: str) -> float:
    """The kernel reads no exponents."""
    if not re.fullmatch(r"[-+]?\d+(\.\d*)?", text):
        raise refusal(errno.EINVAL)
    return float(text)


def _gain(text: str) -> float:
    return _decimal(text.removesuffix("dB").strip())


def _gain_mode(text: str) -> str:
    if text not in _GAIN_MODES:
        raise refusal(errno.EINVAL)
    return text
