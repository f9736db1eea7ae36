"""The modem's speed beside GNU Radio, and its loss against theory: python tests/benchmarks/bench_modem.py [PART]"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import testbed
from testbed.modem import Modem
from tests.testbed.modem.air import loss_db, noise, random_model, send, through_air

PEER = Path(__file__).parent / "peers" / "gnuradio_receiver.py"
COLD_START = """
import time, testbed
modem = testbed.Modem("qpsk")
started = time.process_time()
modem.demodulate(modem.modulate(b""))
print(time.process_time() - started)
"""


def cpu_seconds(work):
    work()
    seconds = []
    for _ in range(7):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return statistics.median(seconds)


def printed_number(*command, **options):
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout)


def gnuradio_rates(python, rng):
    """Symbols a second without and with the FLL, on QPSK with an offset that the Costas loop alone can follow."""
    modem = Modem("qpsk")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "capture")
        through_air(modem, modem.modulate(rng.bytes(12_000)), rng, 16, cfo_hz=2e3, dc=0).tofile(path)
        return [printed_number(python, PEER, path, *flags) for flags in ([], ["--fll"])]


def speed(arguments, rng):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    learned = testbed.train_model(bits=2, uses=1, seed=0)
    peer, peer_with_fll = gnuradio_rates(arguments.gnuradio_python, rng)
    print(f"GNU Radio: {peer / 1e6:.1f} Msymbol/s, with its FLL {peer_with_fll / 1e6:.1f}")
    for name, scheme, payload_bytes, bursts, esn0_db, repeats in [
        ("learned 4 points, 1 kB frames", learned, 1024, 60, 16, 1),
        ("the same, ten times as long", learned, 1024, 60, 16, 10),
        ("the same, at 3 dB", learned, 1024, 60, 3, 1),
        ("16-byte frames", learned, 16, 400, 16, 1),
        ("64 kB frames", learned, 65535, 2, 16, 1),
        ("64-QAM, 3 kB frames", "64qam", 3072, 60, 20, 1),
        ("4 bits in 4 uses", random_model(4, 4, rng), 512, 60, 10, 1),
        ("8 bits in 4 uses", random_model(8, 4, rng), 1024, 60, 10, 1),
        ("one frame in a second of noise", learned, 1024, 1, 16, 1),
    ]:
        modem = Modem(scheme)
        train = np.concatenate([np.pad(modem.modulate(rng.bytes(payload_bytes), n), (0, 400)) for n in range(bursts)])
        iq = np.tile(through_air(modem, train, rng, esn0_db), repeats)
        if bursts == 1:
            iq = np.concatenate([iq, 0.2 * noise(rng, 4_000_000)])
        rate = len(iq) / 2 / cpu_seconds(partial(modem.demodulate, iq))
        tracemalloc.start()
        found = len(modem.demodulate(iq))
        memory = tracemalloc.get_traced_memory()[1] / iq.nbytes
        tracemalloc.stop()
        print(
            f"{name}: {rate / 1e6:.1f} Msymbol/s, {rate / peer:.1f} x GNU Radio, "
            f"{found} of {bursts * repeats} frames, peak memory {memory:.2f} x the capture"
        )
    modem = Modem(learned)
    seconds = cpu_seconds(lambda: [modem.modulate(bytes(1024), n) for n in range(50)])
    print(f"modulate, 1 kB frames: {50 * modem.burst_samples(1024) / 2 / seconds / 1e6:.1f} Msymbol/s")
    with tempfile.TemporaryDirectory() as folder:
        for run in ("first run", "later runs"):
            seconds = printed_number(sys.executable, "-c", COLD_START, env=os.environ | {"NUMBA_CACHE_DIR": folder})
            print(f"start-up, {run}: {seconds:.1f} s")


def accuracy(arguments, rng):
    frames = arguments.frames
    for scheme, esn0_db, channel in [
        ("qpsk", 3, {}),
        ("qpsk", 8, {}),
        ("16qam", 14, {}),
        ("64qam", 20, {}),
        ("16qam", 14, {"echoes": ((0.6, -12), (1.5, -18))}),
        ("16qam", 14, {"linewidth_hz": 100}),
        ("64qam", 20, {"dc": 3, "leakage": 0.1, "tx_image": 0.03, "rx_image": 0.03}),
    ]:
        modem = Modem(scheme)
        found, sent = send(modem, rng, frames, 1024, esn0_db, **channel)
        loss = loss_db(modem, found, sent, esn0_db)
        print(f"{scheme} at {esn0_db} dB {channel}: {len(found)} of {frames} frames, loss {loss:.2f} dB")
    for esn0_db in (3, 1, 0, -1, -2, -3):
        print(f"found at {esn0_db} dB: {len(send(Modem('qpsk'), rng, 5 * frames, 16, esn0_db)[0])} of {5 * frames}")
    for scheme in ("bpsk", "qpsk", "16qam", "64qam"):
        for esn0_db in (3, 14, 25):
            errors = [frame.snr_db - esn0_db for frame in send(Modem(scheme), rng, frames, 256, esn0_db)[0]]
            print(f"SNR error, {scheme} at {esn0_db} dB: mean {np.mean(errors):+.2f}, spread {np.std(errors):.2f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "accuracy"])
    parser.add_argument("--gnuradio-python", default="/usr/bin/python3")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for part in (accuracy, speed):
            if arguments.part in (None, part.__name__):
                part(arguments, np.random.default_rng(arguments.seed))
