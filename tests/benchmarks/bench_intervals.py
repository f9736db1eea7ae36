"""How often the 95% intervals hold the true SER and BER: python -m tests.benchmarks.bench_intervals

For each condition a simulated rig sends a long pool of frames, whose rates stand for the truth. Points are then
drawn from the pool, a cycle at a time, until the default stopping rule ends them.
"""

import argparse
import math
from dataclasses import dataclass, field

import numpy as np

from sim.truth import hidden_truth
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.outcomes import frame_outcomes
from testbed.measure.tally import Tally
from testbed.phy.modem import Modem
from testbed.rig import load_rig, open_rig

MIN_ERRORS, MAX_SYMBOLS = 100, 1_000_000


@dataclass(frozen=True)
class Condition:
    scheme: str
    esn0_db: float
    payload_bytes: int = 1024
    name: str = "steady"
    keys: dict = field(default_factory=dict)
    """Of the rig file."""
    bursts: tuple[float, float, float] | None = None
    """Their power over the signal's in dB, their share of the time, and their length in seconds."""

    def __str__(self):
        bursts = self.bursts and "bursts of {:+g} dB, duty {:g}, {:g} s".format(*self.bursts)
        return f"{self.scheme}, {self.esn0_db:g} dB, {self.payload_bytes} bytes, {bursts or self.name}"


ECHO = {"sim.channel": {"static_path": [2e-4, 0], "echoes": [[5e-7, 1e-4, 0]]}}
CONDITIONS = [
    *(Condition("bpsk", esn0_db) for esn0_db in (-2, 0.2, 0.7, 1.2, 2, 3, 8, 15)),
    *(Condition("qpsk", esn0_db) for esn0_db in (-1, 0.2, 0.7, 1.2, 2, 6, 12)),
    *(Condition("16qam", esn0_db) for esn0_db in (0.7, 10, 19)),
    *(Condition("64qam", esn0_db) for esn0_db in (0.7, 25)),
    *(Condition("256qam", esn0_db) for esn0_db in (1.2, 30)),
    *(Condition("learned", esn0_db) for esn0_db in (0.2, 1.2, 2, 3, 5)),
    *(Condition("bpsk", esn0_db, size) for size in (16, 16384) for esn0_db in (0.7, 2, 7)),
    Condition("qpsk", 4, name="an echo at -6 dB", keys=ECHO),
    Condition("qpsk", 12, name="an echo at -6 dB", keys=ECHO),
    Condition("16qam", 20, name="100 Hz linewidth", keys={"sim.tx.linewidth_hz": 100}),
    *(Condition("qpsk", 11, bursts=(10, duty, 300e-6)) for duty in (0.1, 0.01, 0.003)),
    Condition("qpsk", 20, bursts=(10, 0.003, 50e-6)),
    Condition("qpsk", 20, 16, bursts=(10, 0.05, 3e-3)),
    Condition("16qam", 18, bursts=(-8, 0.01, 300e-6)),
    Condition("16qam", 18, bursts=(-15, 0.05, 300e-6)),
    Condition("16qam", 22, 64, bursts=(-8, 0.05, 3e-3)),
    Condition("qpsk", 11, bursts=(10, 0.0003, 300e-6)),
]


def open_at(condition, modem):
    """A simulated rig whose gain gives the condition's Es/N0."""
    settings = load_rig("sim").with_keys({"sim.tx.external_gain_db": 10} | condition.keys)
    with open_rig(settings) as rig:
        rig.tx.set_gain(-30)
        truth = hidden_truth(rig)
        shift_db = condition.esn0_db - truth.esn0_db(modem.rms_level**2)
        gain_db = rig.tx.settings().gain_db
        signal_dbfs = 10 * np.log10(modem.rms_level**2 * truth.power_gain()) + shift_db
        full_scale_dbm = -20 * np.log10(truth.air.rx_frontend.amplitude(rig.rx.settings().gain_db, 0.0))
    keys = {"sim.tx.external_gain_db": float(10 + shift_db)}
    if condition.bursts:
        level_db, duty, duration_s = condition.bursts
        power_dbm = float(signal_dbfs + full_scale_dbm + level_db)
        bursts = {"power_dbm": power_dbm, "bandwidth_hz": 4e6, "duty": duty, "duration_s": duration_s}
        keys["sim.interference.bursts"] = [bursts]
    rig = open_rig(settings.with_keys(keys))
    rig.tx.set_gain(gain_db)
    return rig


def draw_pool(condition, model, cycles, rng):
    """(cycles, frames) outcomes."""
    modem, pool = Modem(model), []
    with open_at(condition, modem) as rig:
        for _ in range(cycles):
            cycle = FrameCycle.longest(modem, int(rng.integers(2**53)), condition.payload_bytes)
            rig.tx.transmit(cycle.waveform(modem))
            frames = cycle.collect(modem, modem.demodulate(rig.rx.capture(cycle.capture_samples(modem)).iq))
            pool.append(frame_outcomes(modem.model, cycle.messages(modem), frames))
    return np.array(pool)


def count_point(pool, rng, keep_order):
    """As `FrameLink.count` does. Bursts tie neighbouring frames together, so `keep_order` draws unbroken stretches."""
    frames, total = pool.ravel(), Tally()
    frames_left = math.ceil(MAX_SYMBOLS / frames["symbols"][0])
    while frames_left and total.independent_errors < MIN_ERRORS:
        count = min(pool.shape[1], frames_left)
        places = rng.integers(len(frames)) + np.arange(count) if keep_order else rng.integers(len(frames), size=count)
        total, frames_left = total + Tally.of(frames.take(places, mode="wrap")), frames_left - count
    return total


@dataclass(frozen=True)
class Study:
    truth: Tally
    points: list[Tally]

    def coverage(self, rate):
        low, high = self.intervals(rate).T
        return np.mean((low <= getattr(self.truth, rate)) & (getattr(self.truth, rate) <= high))

    def intervals(self, rate):
        return np.array([getattr(point, f"{rate}_interval") for point in self.points])

    def __str__(self):
        low, high = np.median(self.intervals("ber"), axis=0)
        return (
            f"{self.truth.frames_lost / self.truth.frames_sent:.2%} | {self.truth.ber:.2e} | {low:.2e} to {high:.2e} | "
            f"{self.coverage('ser'):.1%} | {self.coverage('ber'):.1%} | "
            f"{np.mean([point.frames_sent for point in self.points]):.0f}"
        )


def study(pool, repeats, rng, keep_order=False):
    return Study(Tally.of(pool.ravel()), [count_point(pool, rng, keep_order) for _ in range(repeats)])


def main():
    from testbed.learn.links.training import train_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=200, help="in each pool")
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    learned = train_model(bits=4, uses=4)
    print("Condition | Lost | BER | Its median interval | SER held | BER held | Mean frames")
    for index, condition in enumerate(CONDITIONS):
        rng = np.random.default_rng([options.seed, index])
        pool = draw_pool(condition, learned if condition.scheme == "learned" else condition.scheme, options.cycles, rng)
        print(f"{condition} | {study(pool, options.repeats, rng, bool(condition.bursts))}", flush=True)


if __name__ == "__main__":
    main()
