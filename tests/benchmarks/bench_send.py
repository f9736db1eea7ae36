"""The figures of docs/figures.md: `python -m tests.benchmarks.bench_send wall|choice|picture [SEED]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import testbed
from firmware_interface.pluto import receiver
from sim.emulators.pluto_buffers import USB_BYTES_PER_S
from testbed.apps.send.modes import list_modes
from testbed.apps.send.report import rounds_figure
from testbed.surface.named_patterns import pattern_on_rig

USB_SAMPLES_PER_S = USB_BYTES_PER_S / 4


def sent(rig_name, keys, size, seed, **options):
    with tempfile.TemporaryDirectory() as name, testbed.open_rig(testbed.load_rig(rig_name).with_keys(keys)) as rig:
        (file := Path(name, "file")).write_bytes(np.random.default_rng(seed).bytes(int(size)))
        options = {"pattern": "bench", "compare": False, "seed": seed, "folder": Path(name, "run")} | options
        return testbed.send_file(rig, file, Path(name, "copy"), **options)


def wall(seed):
    """Needs a quiet machine, since the emulators keep the wall clock."""
    for rate_hz in (1e6, 2e6, 4e6, 10e6):
        goodput = sent("emulated", {"sample_rate_hz": rate_hz}, min(4 * rate_hz, 16e6), seed).goodput
        waits_for_usb = 1 if rate_hz <= receiver.USB_SAMPLES_PER_S else 2  # a faster capture is read once it is whole
        share, limit = goodput.wall_bps / goodput.air_bps, 1 / (1 + waits_for_usb * rate_hz / USB_SAMPLES_PER_S)
        print(f"{rate_hz / 1e6:g} MS/s: {goodput.rates()}, {share:.0%}; USB allows {limit:.0%}", flush=True)


def choice(seed):
    """Against the best mode within 4 dB of the SNR, each counted by a FrameLink."""
    for waveform in ("single-carrier", "ofdm"):
        modes, shares = list_modes(4e6, waveform, None, None), []
        for gain_db in np.random.default_rng(seed).choice(np.arange(-46, -24, 0.25), 8, replace=False):
            keys = {"tx_gain_db": float(gain_db)}
            chosen = sent("sim", keys, 4e5, seed, waveform=waveform).goodput
            with testbed.open_rig(testbed.load_rig("sim").with_keys(keys)) as rig:
                rig.panel.set_pattern(pattern_on_rig("bench", rig, seed))
                best_bps = max(
                    _goodput_bps(rig, mode, seed) for mode in modes if abs(mode.needed_snr_db - chosen.snr_db) < 4
                )
            shares.append(chosen.air_bps / best_bps)
        print(f"{waveform}: {np.mean(shares):.0%} of the best fixed mode, and {min(shares):.0%} at worst", flush=True)


def _goodput_bps(rig, mode, seed):
    modem = mode.modem
    link = testbed.FrameLink(rig, modem.model, mode.packet_bytes(8192), seed, waveform=modem.waveform, code=modem.code)
    return link.count(min_errors=10, max_symbols=100_000).goodput_bps


def picture(seed):
    walk = {"waypoints_m": [[0.55, 0.0, 2.0], [0.2, 0.0, 2.0]], "speed_m_per_s": 0.1, "walk_start_s": 4.0}
    keys = {"tx_gain_db": -28, "sim.rx": walk}
    run = sent("sim", keys, 4e6, seed, compare=True)
    print(run.summary())
    rounds_figure(run).savefig("docs/pictures/send.png", dpi=130)


if __name__ == "__main__":
    {"wall": wall, "choice": choice, "picture": picture}[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 0)
