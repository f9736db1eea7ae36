"""The figures of docs/figures.md.

Usage: bench_selector.py [geometry] [bench] [sizes] [surfaces] [units] [paper], or all.
"""

import sys
import tempfile

import numpy as np

from calibration.channel_fit.unit_check import UnitError
from calibration.estimates import decibels
from firmware_interface.layout import PanelLayout
from sim.truth import hidden_truth
from testbed.apps.reproduce.autoencoder import reproduce_autoencoder
from testbed.learn.selectors.scenes import draw_receivers, paper_scenes, responses, rig_scenes
from testbed.learn.selectors.training import fit_channel_selector, fit_probe_selector, train_selector
from testbed.measure import FrameLink, PowerMeter
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.rig import load_rig, open_rig
from testbed.surface.beam_choice import choose_beam, choose_beam_from_channel, deploy_selector
from testbed.surface.codebooks import paper_channels, signs
from testbed.surface.selector import Selector

SIM = load_rig("sim")
RIG_FACTS = SIM.panel.layout, SIM.frequency_hz, SIM.bench


def score(losses_db):
    losses_db = np.asarray(losses_db)
    return f"within 1 dB at {np.mean(losses_db <= 1):.1%} of {len(losses_db)}, mean loss {losses_db.mean():.2f} dB"


def geometry(angles=20_000):
    """The paper's panel and codebook, at angles that training never drew."""
    rng = np.random.default_rng(100)
    channels = paper_channels(rng.uniform(100, 160, angles))
    sweep = abs(channels @ signs(paper_scenes().codebook.patterns).T) ** 2

    def report(name, chosen):
        losses_db = decibels(sweep.max(axis=1) / sweep[np.arange(angles), chosen])
        print(f"{name}: {score(losses_db)}")

    for seed in range(3):
        for meaning, snr_db, steps in (("mean probe", (27, 33), 800), ("best beam", (20, 20), 8000)):
            selector = fit_probe_selector(paper_scenes(snr_db=snr_db), 8, steps=steps, seed=seed)
            readings = channels @ signs(selector.probes).T
            level = np.mean(abs(readings) ** 2) if meaning == "mean probe" else sweep.max(axis=1, keepdims=True)
            noise = rng.normal(size=(angles, 8, 2)) @ [1, 1j] * np.sqrt(level / 100 / 2)
            chosen = list(map(selector.choose, abs(readings + noise) ** 2))
            report(f"seed {seed}, 8 probes, 20 dB for the {meaning}", chosen)
    selector = fit_channel_selector(paper_scenes())
    report("channel knowledge", list(map(selector.choose, channels)))


def rooms(count, moved, settings=SIM):
    """Simulated rigs, each in a room of its own, whose antennas are not quite where the rig file says."""
    rng = np.random.default_rng(200)
    layout, frequency_hz, bench = settings.panel.layout, settings.frequency_hz, settings.bench
    for seed in range(count):
        rx_m = draw_receivers(rng, 1, layout, frequency_hz, bench)[0] if moved else rng.normal(bench.rx_m, 0.02)
        positions = {"sim.tx.position_m": rng.normal(bench.tx_m, 0.02).tolist(), "sim.rx.position_m": rx_m.tolist()}
        with open_rig(settings.with_keys({"sim.seed": seed} | positions)) as rig:
            yield rig


def by_probes(rig, selector):
    with PowerMeter(rig) as measure:
        return choose_beam(rig, selector, measure)


def by_probes_at_20_db(rig, selector):
    """Lowers the transmit gain until the mean probe stands 20 dB above a reading's noise."""
    with PowerMeter(rig) as measure:
        powers, noises = np.transpose([(measure(probe), measure.noise_power) for probe in selector.probes])
        gain_db = rig.tx.settings().gain_db + 20 - decibels(powers.mean() / noises.mean())
        rig.tx.set_gain(rig.tx.ranges().gain_db.nearest(gain_db))
        return choose_beam(rig, selector, measure)


def by_channel(rig, selector):
    static, channel = hidden_truth(rig).linear_model()
    return choose_beam_from_channel(rig, selector, channel, static)


def against_the_simulator(name, selector, choose, rigs):
    """The hidden truth only scores the choice, except that it is the channel selector's knowledge."""
    losses_db, over_plain_db, over_random_db, below_best_db = [], [], [], []
    for rig in rigs:
        index = choose(rig, selector).index
        truth = hidden_truth(rig)
        static, added = truth.state_model()
        sweep = abs(truth.channels(selector.codebook.patterns)) ** 2
        losses_db.append(decibels(sweep.max() / sweep[index]))
        below_best_db.append(decibels(abs(truth.channel(truth.best_pattern())) ** 2 / sweep[index]))
        over_plain_db.append(decibels(sweep[index] / abs(truth.channel(rig.panel.layout.plain_reflector())) ** 2))
        over_random_db.append(decibels(sweep[index] / (abs(static) ** 2 + np.sum(abs(added) ** 2) / len(added))))
    print(
        f"{name}: {score(losses_db)}; median (least) gain {np.median(over_plain_db):.1f} ({min(over_plain_db):.1f}) dB "
        f"over plain, {np.median(over_random_db):.1f} ({min(over_random_db):.1f}) dB over random, "
        f"{np.median(below_best_db):.1f} dB below the best of all patterns"
    )


def bench(count=300):
    """The default bench: waveforms through the simulator, the power meter and the nodes."""
    default = train_selector(*RIG_FACTS)
    print(f"{len(default.codebook)} beams")
    against_the_simulator("16 probes, receiver in place", default, by_probes, rooms(count // 3, moved=False))
    eight = train_selector(*RIG_FACTS, probes=8, steps=4000)
    for name, selector in (("16 probes", default), ("8 probes", eight)):
        against_the_simulator(f"{name}, moved", selector, by_probes, rooms(count, moved=True))
        against_the_simulator(f"{name}, moved, 20 dB", selector, by_probes_at_20_db, rooms(count, moved=True))
    blind = train_selector(*RIG_FACTS[:2], None)
    name = f"no [bench], 48 probes, {len(blind.codebook)} beams"
    against_the_simulator(name, blind, by_probes, rooms(count // 3, moved=True))
    knowing = fit_channel_selector(rig_scenes(*RIG_FACTS))
    against_the_simulator("channel knowledge, moved", knowing, by_channel, rooms(count, moved=True))


def sizes():
    for side, has_bench in ((8, True), (32, True), (64, True), (64, False), (256, True)):
        settings = SIM.with_keys({"panel.rows": side, "panel.columns": side})
        layout, known = PanelLayout(side, side), SIM.bench if has_bench else None
        selector = train_selector(layout, SIM.frequency_hz, known)
        name = f"{side} x {side}{'' if has_bench else ', no [bench]'}"
        against_the_simulator(name, selector, by_probes, rooms(30 if side < 256 else 5, True, settings))


def surfaces(count=100):
    pair = [{"position_m": [right_m, 0, 0]} for right_m in (-0.18, 0.18)]
    folded = [{"position_m": [side * 0.18, 0, 0.05], "rotation_deg": [side * -15, 0, 0]} for side in (-1, 1)]
    for name, keys, has_bench in (
        ("1 bit", {}, True),
        ("2 bits", {"panel.states": 4}, True),
        ("3 bits", {"panel.states": 8}, True),
        ("2 bits, no [bench]", {"panel.states": 4}, False),
        ("two tiles", {"panel.tiles": pair}, True),
        ("two tiles, turned in by 15°", {"panel.tiles": folded}, True),
        ("two tiles of 2 bits", {"panel.tiles": pair, "panel.states": 4}, True),
    ):
        settings = SIM.with_keys(keys)
        selector = train_selector(settings.layout, SIM.frequency_hz, SIM.bench if has_bench else None)
        against_the_simulator(
            f"{name}, {len(selector.codebook)} beams", selector, by_probes, rooms(count, True, settings)
        )


def units(count=100):
    """Readings of modelled scenes, given to `choose_beam` as linear powers."""
    selector, scenes, rng = train_selector(*RIG_FACTS), rig_scenes(*RIG_FACTS), np.random.default_rng(1)
    received = responses(scenes.draw(rng, count)[0], signs(selector.probes)) + scenes.draw_static(rng, count)[:, None]
    powers = abs(received + scenes.draw_noise(rng, *received.shape)).astype(float) ** 2
    shares = powers / powers.max(axis=1, keepdims=True)

    def is_refused(values):
        readings = iter(values)
        try:
            choose_beam(rig, selector, lambda probe: next(readings))
        except UnitError:
            return True
        return False

    with open_rig(SIM) as rig:
        for unit, rows in {
            "power": 80 * shares,
            "amplitude": 80 * shares**0.5,
            "db": 80 + decibels(shares),
            "loss-db": 50 - decibels(shares),
        }.items():
            print(f"{unit}: {sum(map(is_refused, rows))} of {count} refused", flush=True)


def paper(seeds=3):
    """The paper at its own sizes, then its networks on the nodes of the paper's rig."""
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder, open_rig("paper") as rig:
            result, _ = reproduce_autoencoder(folder, seed)
            choice, _ = deploy_selector(rig, Selector.load(f"{folder}/selector"))
            with FrameLink(rig, f"{folder}/link") as link:
                link.aim_at(8)
                tally = link.count(min_errors=5000)
        print(
            f"seed {seed}: codeword {result.codeword}, {result.loss_against_qpsk_db:.3f} dB from QPSK. "
            f"On the nodes: codeword {choice.index}, SER {tally.ser:.4f} at {tally.esn0_db:.2f} dB "
            f"(theory {qam_symbol_error_rate(tally.esn0_db, 2):.4f}), {tally.frames_lost} frames lost"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (geometry, bench, sizes, surfaces, units, paper)}
    for name in sys.argv[1:] or parts:
        print(f"== {name}")
        parts[name]()
