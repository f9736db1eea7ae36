"""The coded single carrier against an ideal receiver: python -m tests.benchmarks.bench_coded_modem"""

import argparse
import time

import numpy as np

import testbed
from testbed.measure import FrameCycle, Tally
from tests.testbed.phy.modem.air import noise, through_air

PAYLOAD_BYTES = 960
LINKS = (("bpsk", "ldpc-1/2", -1.7), ("qpsk", "ldpc-1/2", 1.3), ("16qam", "ldpc-1/2", 6.6), ("64qam", "ldpc-3/4", 15.4))
STEPS_DB = np.array([-0.2, 0, 0.2, 0.4])
CYCLE_FRAMES = 5  # that share a clock error and a carrier offset
POINT_FRAMES = 60


def heard(modem, frames, levels_db, rng):
    """For each level, the outcomes of so many frames. The levels share the slow part of the channel."""
    outcomes = [[] for _ in levels_db]
    for _ in range(frames // CYCLE_FRAMES):
        cycle = FrameCycle(int(rng.integers(2**32)), CYCLE_FRAMES, PAYLOAD_BYTES)
        clean = through_air(modem, cycle.waveform(modem), rng)
        for kept, esn0_db in zip(outcomes, levels_db, strict=True):
            iq = clean + noise(rng, len(clean)) * np.float32(np.sqrt(2 / 10 ** (esn0_db / 10)))
            found = {frame.sequence: frame for frame in modem.demodulate(iq)}
            kept.append(cycle.outcomes(modem, [found.get(sequence) for sequence in cycle.sequences]))
    return [np.concatenate(kept) for kept in outcomes]


def threshold_db(levels_db, rates):
    """Where a tenth of the packets fail."""
    return np.interp(1, -np.log10(np.maximum(rates, 1e-3)), levels_db)


def coverage(pool, rng):
    """The share of short points whose intervals hold the pool's packet and bit error rates."""
    truth, points = Tally.of(pool), [Tally.of(rng.choice(pool, POINT_FRAMES)) for _ in range(500)]
    per = np.mean([point.per_interval[0] <= truth.per <= point.per_interval[1] for point in points])
    return per, np.mean([point.ber_interval[0] <= truth.ber <= point.ber_interval[1] for point in points])


def megabits_a_second(modem, esn0_db, rng):
    iq, seconds = through_air(modem, FrameCycle(0, 20, PAYLOAD_BYTES).waveform(modem), rng, esn0_db), []
    for _ in range(9):
        started = time.process_time()
        modem.demodulate(iq)
        seconds.append(time.process_time() - started)
    return 20 * 8e-6 * PAYLOAD_BYTES / np.median(seconds)


def main(frames, rng):
    for scheme, code, near_db in LINKS:
        modem, levels_db = testbed.Modem(scheme, code=code), near_db + STEPS_DB
        pools = heard(modem, frames, levels_db, rng)
        ideal = [
            testbed.packet_error_rate(scheme, code, esn0_db=level, packets=frames, packet_bytes=PAYLOAD_BYTES + 4).rate
            for level in levels_db
        ]
        ours_db, ideal_db = (
            threshold_db(levels_db, [Tally.of(pool).per for pool in pools]),
            threshold_db(levels_db, ideal),
        )
        per, ber = np.min([coverage(pool, rng) for pool in pools], axis=0)
        print(
            f"{scheme}, {code}: a tenth fail at {ours_db:.2f} dB, and ideally at {ideal_db:.2f} dB; "
            f"{sum(pool['lost'].sum() for pool in pools)} frames not found; "
            f"{megabits_a_second(modem, ours_db + 1, rng):.1f} Mbit/s at 1 dB more; "
            f"intervals hold at least {per:.1%} (packets) and {ber:.1%} (bits)",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    main(arguments.frames, np.random.default_rng(arguments.seed))
