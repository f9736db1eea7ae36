"""The accuracy figures of docs/figures.md: coding gain, compile loss and training through impairments.

python -m tests.benchmarks.bench_models [gains] [compile] [impairments]
"""

import sys

import numpy as np
import torch
from torch import nn

from testbed.learn.links.assessment import assess
from testbed.learn.links.compiling import compile_model
from testbed.learn.links.impairments import Impairments
from testbed.learn.links.networks import PointEncoder, as_coordinates
from testbed.learn.links.optimiser import Adam
from testbed.learn.links.training import train_model
from testbed.phy.models import load_model, symbol_error_rate


def gains():
    for bits, uses in [(2, 1), (4, 1), (6, 1), (8, 1), (4, 4), (8, 4), (8, 8)]:
        model = train_model(bits, uses)
        assessment = assess(model)
        print(
            f"{bits} bits in {uses} uses: SER 1e-3 at {assessment.needed_esn0_db:.2f} dB, "
            f"gain {assessment.gain_db:+.2f} dB, {assessment.bits_per_error:.2f} wrong bits per error, "
            f"compile loss {model.record['compile_loss_db']:+.3f} dB"
        )


def compile_large_decoder():
    """The 3 x 1024 decoder, trained briefly so that its borders are far from straight, against its table."""
    torch.manual_seed(0)
    rails, sigma = as_coordinates(load_model("16qam").points), 0.13
    layers = [module for width in (2, 1024, 1024) for module in (nn.Linear(width, 1024), nn.ReLU())]
    network = nn.Sequential(*layers, nn.Linear(1024, 16))
    optimiser = Adam(network.parameters())
    for _ in range(150):
        messages = torch.randint(16, (128,))
        logits = network(rails[messages] + sigma * torch.randn(128, 2))
        optimiser.descend(nn.functional.cross_entropy(logits, messages), 5e-4)
    model = compile_model(PointEncoder(rails), network, 4)
    messages = torch.randint(16, (300_000,))
    received = rails[messages] + sigma * torch.randn(len(messages), 2)
    with torch.no_grad():
        decided = torch.cat([network(batch).argmax(1) for batch in received.split(1024)])
    by_table = model.decode(received.numpy().view(np.complex64)) != model.weights["labels"][messages]
    print(
        f"3 x 1024 decoder compiled to a {model.record['compiled_as']}, losing "
        f"{model.record['compile_loss_db']:+.3f} dB. Errors on fresh symbols: network {(decided != messages).sum()}, "
        f"table {by_table.sum()}"
    )


def impairments():
    channel = Impairments(backoff_db=4.5, phase_noise_deg=1)
    for bits, uses, esn0_db in [(6, 1, 24), (8, 8, 5)]:
        models = train_model(bits, uses), train_model(bits, uses, channel=channel)
        rates = [symbol_error_rate(model, esn0_db, 10**6, distort=channel.distort).rate for model in models]
        print(
            f"{bits} bits in {uses} uses through {channel} at {esn0_db} dB: SER {rates[0]:.1e} if trained in white "
            f"noise, {rates[1]:.1e} if trained through it"
        )


if __name__ == "__main__":
    parts = {"gains": gains, "compile": compile_large_decoder, "impairments": impairments}
    for name in sys.argv[1:] or parts:
        parts[name]()
