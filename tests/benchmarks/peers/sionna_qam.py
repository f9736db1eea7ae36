"""Sionna's QAM in white noise, with the bits per symbol given. Prints symbols per CPU second at its best batch size."""

import sys
import time

import torch
from sionna.phy.channel import AWGN
from sionna.phy.mapping import QAMSource, SymbolDemapper

SYMBOLS = 1 << 22

torch.set_num_threads(1)
bits = int(sys.argv[1])
noise_power = torch.tensor(0.5 / 2**bits)
source, air, slicer = QAMSource(bits, return_indices=True), AWGN(), SymbolDemapper("qam", bits, hard_out=True)


@torch.no_grad()
def symbols_per_second(batch):
    started, errors = time.process_time(), 0
    for _ in range(SYMBOLS // batch):
        symbols, sent = source([batch])
        errors += int((slicer(air(symbols, noise_power), noise_power) != sent).sum())
    assert 0 < errors < SYMBOLS / 2
    return SYMBOLS / (time.process_time() - started)


print(max(symbols_per_second(1 << power) for power in range(12, 17)))
