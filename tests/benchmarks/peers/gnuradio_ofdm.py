"""GNU Radio's stock OFDM receiver on uncoded QPSK packets at 30 dB. Run it with the Python that has gnuradio.

usage: gnuradio_ofdm.py PAYLOAD_BYTES GAP_SAMPLES.
Prints the samples per CPU second of its best run, all threads counted.
"""

import signal
import sys
import time

import numpy as np
from gnuradio import blocks, digital, gr

SAMPLES = 1_000_000
RUNS = 5
PATIENCE_S = 120  # the receiver hangs on long packets
SETTINGS = {"fft_len": 64, "cp_len": 16, "bps_payload": 2, "scramble_bits": True}


def burst_of(payload):
    graph, samples = gr.top_block(), blocks.vector_sink_c()
    graph.connect(
        blocks.vector_source_b(list(payload)),
        blocks.stream_to_tagged_stream(gr.sizeof_char, 1, len(payload), "length"),
        digital.ofdm_tx(packet_length_tag_key="length", **SETTINGS),
        samples,
    )
    graph.run()
    return np.array(samples.data())


def samples_per_second(iq, sent_bytes):
    graph, received = gr.top_block(), blocks.vector_sink_b()
    graph.connect(blocks.vector_source_c(iq), digital.ofdm_rx(**SETTINGS), received)
    started = time.process_time()
    graph.run()
    spent_s = time.process_time() - started
    assert len(received.data()) > 0.9 * sent_bytes
    return len(iq) / spent_s


if __name__ == "__main__":
    signal.alarm(PATIENCE_S)
    payload_bytes, gap_samples = map(int, sys.argv[1:])
    rng = np.random.default_rng(7)
    burst = burst_of(rng.bytes(payload_bytes))
    packets = SAMPLES // (len(burst) + gap_samples)
    capture = np.pad(np.tile(np.pad(burst, (0, gap_samples)), packets), 10_000)
    capture += rng.normal(0, np.std(burst) * (1e-3 / 2) ** 0.5, 2 * len(capture)).view(complex)
    print(max(samples_per_second(capture.tolist(), packets * payload_bytes) for _ in range(RUNS)))
