"""Training time, coding gain, compile loss and speed of link models, in CPU time on one core.

python tests/benchmarks/bench_models.py [gains] [speed] [compile] [impairments] [command] [sizes]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import torch
from torch import nn

from sim.noise import complex_noise
from testbed.models import Impairments, compile_model, load_model, symbol_error_rate, train_model
from testbed.models.assessment import assess
from testbed.models.networks import PointEncoder, as_rails


def timed(work, *arguments, **options):
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def gains():
    for bits, uses in [(2, 1), (4, 1), (6, 1), (8, 1), (4, 4), (8, 4), (8, 8)]:
        model, seconds = timed(train_model, bits, uses)
        assessment = assess(model)
        count = assessment.curve[round(assessment.needed_esn0_db)]
        print(
            f"{bits} bits in {uses} uses: trained in {seconds:.1f} s, SER 1e-3 at {assessment.needed_esn0_db:.2f} dB, "
            f"gain {assessment.gain_db:+.2f} dB, {count.bit_errors / count.errors:.2f} wrong bits per error, "
            f"compile loss {model.record['compile_loss_db']:+.3f} dB"
        )


def speed():
    for bits, uses in [(2, 1), (4, 1), (6, 1), (4, 4), (8, 4)]:
        model = train_model(bits, uses)
        for symbols in (10**3, 10**7):
            rng, repeats = np.random.default_rng(0), range(5 if symbols > 10**6 else 200)
            received = model.encode(rng.integers(2**bits, size=symbols))
            received += complex_noise(rng, received.size, 0.1).reshape(received.shape)
            decoding_s = np.median([timed(model.decode, received)[1] for _ in repeats])
            counting_s = np.median([timed(symbol_error_rate, model, 10, symbols)[1] for _ in repeats])
            print(
                f"{bits} bits in {uses} uses, {symbols:.0e} symbols: decode {symbols / decoding_s / 1e6:.1f} and "
                f"Monte Carlo {symbols / counting_s / 1e6:.1f} Msymbol/s"
            )


def compile_large_decoder():
    """The 3 x 1024 decoder, trained briefly so that its borders are far from straight, against its table."""
    torch.manual_seed(0)
    rails, sigma = as_rails(load_model("16qam").points), 0.13
    layers = [module for width in (2, 1024, 1024) for module in (nn.Linear(width, 1024), nn.ReLU())]
    network = nn.Sequential(*layers, nn.Linear(1024, 16))
    optimiser = torch.optim.Adam(network.parameters(), 5e-4)
    for _ in range(150):
        messages = torch.randint(16, (128,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(rails[messages] + sigma * torch.randn(128, 2)), messages).backward()
        optimiser.step()
    model, seconds = timed(compile_model, PointEncoder(rails), network, 4)
    messages = torch.randint(16, (300_000,))
    received = rails[messages] + sigma * torch.randn(len(messages), 2)
    with torch.no_grad():
        decided, network_s = timed(lambda: torch.cat([network(batch).argmax(1) for batch in received.split(1024)]))
    by_table = model.decode(received.numpy().view(np.complex64)) != model.weights["labels"][messages]
    print(
        f"3 x 1024 decoder ({len(messages) / network_s:.0f} symbols/s): compiled in {seconds:.1f} s "
        f"to a {model.record['compiled_as']}, losing "
        f"{model.record['compile_loss_db']:+.3f} dB. Errors on fresh symbols: network {(decided != messages).sum()}, "
        f"table {by_table.sum()}"
    )


def impairments():
    channel = Impairments(backoff_db=4.5, phase_noise_deg=1)
    for bits, uses, esn0_db in [(6, 1, 24), (8, 8, 5)]:
        aware, seconds = timed(train_model, bits, uses, channel=channel)
        models = train_model(bits, uses), aware
        rates = [symbol_error_rate(model, esn0_db, 10**6, distort=channel.distort).rate for model in models]
        print(
            f"{bits} bits in {uses} uses through {channel} at {esn0_db} dB: SER {rates[0]:.1e} if trained in white "
            f"noise, {rates[1]:.1e} if trained through it ({seconds:.1f} s)"
        )


def command():
    for size in (["--bits", "4"], ["--bits", "8", "--uses", "8"]):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [sys.executable, "-m", "testbed", "train", *size], cwd=folder, capture_output=True, check=True
            )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(f"ris-testbed train {' '.join(size)}: {seconds:.1f} s with its report")


def sizes():
    for bits in range(1, 9):
        print(f"{bits} bits, 1 to 8 uses:", *(f"{timed(train_model, bits, uses)[1]:.1f}" for uses in range(1, 9)), "s")


PARTS = {
    "gains": gains,
    "speed": speed,
    "compile": compile_large_decoder,
    "impairments": impairments,
    "command": command,
    "sizes": sizes,
}

if __name__ == "__main__":
    symbol_error_rate(train_model(1), 0, 1)  # imports and compiles
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
