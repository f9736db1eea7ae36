"""The simulator's accuracy: the tails of its noise, its error floor as the modem sees it, and what surfaces gain."""

import msgspec
import numpy as np
from scipy import stats

import testbed
from firmware_interface.layout import PanelLayout
from firmware_interface.settings import TransmitLimits
from firmware_interface.tiles import TilePlace
from sim.devices import open_devices
from sim.noise import complex_noise
from sim.settings import IMPAIRMENTS, SimSettings
from sim.truth import hidden_truth
from tests.sim.benches import amplitude_db

RNG = np.random.default_rng(0)


PANEL = PanelLayout()


def bench(layout=PANEL, **tables):
    devices = open_devices(msgspec.convert(tables, SimSettings), layout, None, TransmitLimits(), 5.53e9, 4e6)
    devices.tx.set_gain(-20)
    return devices


def noise_tails(blocks=1000, samples=1 << 21):
    sigmas, counts = np.array([4.75, 5.2, 5.6]), np.zeros(3, int)
    for _ in range(blocks):
        parts = np.abs(complex_noise(RNG, samples, 2).view(np.float32))
        counts += (parts[parts > sigmas[0], None] > sigmas).sum(axis=0)
    for sigma, count, share in zip(sigmas, counts, 2 * stats.norm.sf(sigmas), strict=True):
        print(f"beyond {sigma} sigma: {count} values, theory {share * blocks * samples * 2:.0f}")


def error_floor():
    """What the modem measures on 64-QAM against the truth, with the clocks apart and then with every fault."""
    modem = testbed.Modem("64qam")
    cycle = np.concatenate([modem.modulate(RNG.bytes(1500), sequence) for sequence in range(50)])
    others = [name for name in IMPAIRMENTS if name not in ("clock_offset", "noise", "random_phase")]
    for name, switched_off in (("clock offset and noise", others), ("every impairment", [])):
        devices = bench(switched_off=switched_off, channel={"cable_loss_db": 50})
        devices.tx.transmit(cycle)
        for esn0_db in (10, 20, 30):
            truth = hidden_truth(devices)
            devices.tx.set_gain(devices.tx.settings().gain_db + esn0_db - truth.esn0_db(modem.rms_level**2))
            frames = modem.demodulate(devices.rx.capture(4 * cycle.size).iq)
            measured_db = np.mean([frame.snr_db for frame in frames])
            print(f"{name}: true Es/N0 {truth.esn0_db(modem.rms_level**2):.2f} dB, measured {measured_db:.2f} dB")


def surface_gains(rooms=100, searched_rooms=9):
    """Of the default panel with every impairment, in rooms of different seeds."""

    def levels_db(layout, is_best=False, **tables):
        truths = (
            hidden_truth(bench(layout, seed=seed, **tables)) for seed in range(searched_rooms if is_best else rooms)
        )
        return amplitude_db([truth.channel(truth.best_pattern() if is_best else None) for truth in truths])

    def report(name, gains_db):
        low, median, high = np.percentile(gains_db, [10, 50, 90])
        print(f"{name}: median {median:.1f} dB, {low:.1f} to {high:.1f} in 80% of rooms")

    over_no_panel_db = levels_db(PANEL) - levels_db(None)
    print(f"all OFF over no panel, on the default rig: {over_no_panel_db[SimSettings().seed]:.1f} dB")
    report("all OFF over no panel", over_no_panel_db)
    mirror = {"tx": {"position_m": [-0.5, 0, 2]}, "rx": {"position_m": [0.5, 0, 2]}}
    report("all OFF over no panel, mirror angle", levels_db(PANEL, **mirror) - levels_db(None, **mirror))
    one_bit_db = levels_db(PANEL, True)
    for states in (4, 8):
        report(f"{states} states over 2", levels_db(PanelLayout(states=states), True) - one_bit_db)
    two_tiles = PANEL.tiled([TilePlace((-0.16, 0, 0)), TilePlace((0.16, 0, 0))])
    report("two tiles over one", levels_db(two_tiles, True) - one_bit_db)


if __name__ == "__main__":
    noise_tails()
    error_floor()
    surface_gains()
