"""The simulator beside GNU Radio, and Monte Carlo beside Sionna: one run, one core, millions per CPU second.

GNURADIO_PYTHON (default /usr/bin/python3) and SIONNA_PYTHON name interpreters that have them.
bench_modem.py does the same for the receiver.
"""

import os
import statistics
import subprocess
import time
import timeit
from functools import partial
from pathlib import Path

import testbed

PEERS = Path(__file__).with_name("peers")


def compare(name, work, items, python, *peer):
    ours = items / statistics.median(timeit.repeat(work, timer=time.process_time, number=1, repeat=6)[1:])
    if python is None:
        print(f"{name}: {ours / 1e6:.0f}; set SIONNA_PYTHON to measure the peer")
        return
    theirs = float(subprocess.run([python, *peer], cwd=PEERS, check=True, capture_output=True).stdout.split()[-1])
    print(f"{name}: {ours / 1e6:.0f} against {theirs / 1e6:.1f}, {ours / theirs:.1f}x")


os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
with testbed.open_rig("sim") as rig:
    rig.tx.set_gain(-20)
    rig.tx.transmit(testbed.Modem("qpsk").modulate(bytes(1024)))
    gnuradio = os.environ.get("GNURADIO_PYTHON", "/usr/bin/python3")
    compare("simulated capture", partial(rig.rx.capture, 1 << 20), 1 << 20, gnuradio, "gnuradio_channel.py")
for bits in (2, 4):
    count = partial(testbed.symbol_error_rate, testbed.train_model(bits=bits), esn0_db=10, symbols=10**7)
    compare(f"Monte Carlo, {2**bits} points", count, 10**7, os.environ.get("SIONNA_PYTHON"), "sionna_qam.py", str(bits))
