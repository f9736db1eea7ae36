"""Prints the data bits per CPU second of a coded OFDM link in Sionna, on one core at a given Es/N0 in dB.

It has 16-QAM on 52 of 64 subcarriers, the 5G LDPC code at rate 1/2 with the decoder's defaults, white noise, and
least-squares channel estimation. It is told the timing and the carrier. The best of three batch sizes counts.
"""

import sys
import time

import numpy as np
import torch
from sionna.phy import ofdm
from sionna.phy.channel import AWGN
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import BinarySource, Demapper, Mapper
from sionna.phy.mimo import StreamManagement

SUBCARRIERS, PREFIX_SAMPLES, BITS_PER_SYMBOL, BATCHES, REPEATS = 64, 16, 4, (8, 32, 128), 2

torch.set_num_threads(1)
torch.manual_seed(0)
grid = ofdm.ResourceGrid(
    num_ofdm_symbols=12,
    fft_size=SUBCARRIERS,
    subcarrier_spacing=20e6 / SUBCARRIERS,
    cyclic_prefix_length=PREFIX_SAMPLES,
    num_guard_carriers=(6, 5),
    dc_null=True,
    pilot_pattern="kronecker",
    pilot_ofdm_symbol_indices=[0, 6],
)
coded_bits = int(grid.num_data_symbols) * BITS_PER_SYMBOL
source, encoder = BinarySource(), LDPC5GEncoder(coded_bits // 2, coded_bits)
mapper, grid_mapper = Mapper("qam", BITS_PER_SYMBOL), ofdm.ResourceGridMapper(grid)
modulator, air = ofdm.OFDMModulator(PREFIX_SAMPLES), AWGN()
demodulator = ofdm.OFDMDemodulator(SUBCARRIERS, 0, PREFIX_SAMPLES)
estimator = ofdm.LSChannelEstimator(grid, interpolation_type="lin_time_avg")
equaliser = ofdm.LMMSEEqualizer(grid, StreamManagement(np.ones((1, 1), int), 1))
demapper, decoder = Demapper("app", "qam", BITS_PER_SYMBOL), LDPC5GDecoder(encoder)
noise = torch.tensor(10 ** (-float(sys.argv[1]) / 10))


@torch.no_grad()
def bits_per_second(batch):
    started = time.process_time()
    bits = source([batch, 1, 1, coded_bits // 2])
    received = demodulator(air(modulator(grid_mapper(mapper(encoder(bits)))), noise))
    decided = decoder(demapper(*equaliser(received, *estimator(received, noise), noise)))
    assert (decided == bits).float().mean() > 0.99
    return bits.numel() / (time.process_time() - started)


print(max(bits_per_second(batch) for batch in BATCHES for _ in range(REPEATS)))
