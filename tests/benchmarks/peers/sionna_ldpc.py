"""Prints the data bits per CPU second of Sionna's 5G LDPC decoder, (1944, 972), on one core at a given Eb/N0 in dB."""

import sys
import time

import torch
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder

DATA_BITS, CODED_BITS, BLOCKS, REPEATS = 972, 1944, 32, 5

torch.set_num_threads(1)
torch.manual_seed(0)
encoder = LDPC5GEncoder(DATA_BITS, CODED_BITS)
decoder = LDPC5GDecoder(encoder)
variance = 10 ** (-float(sys.argv[1]) / 10)
with torch.no_grad():
    bits = torch.randint(2, (BLOCKS, DATA_BITS)).float()
    logits = 2 * (2 * encoder(bits) - 1 + variance**0.5 * torch.randn(BLOCKS, CODED_BITS)) / variance
    assert (decoder(logits) == bits).float().mean() > 0.98
    times_s = []
    for _ in range(REPEATS):
        started = time.process_time()
        decoder(logits)
        times_s.append(time.process_time() - started)
print(bits.numel() / min(times_s))
