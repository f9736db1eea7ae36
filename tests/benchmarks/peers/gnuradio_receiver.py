"""GNU Radio's QPSK receiver on a file of complex64 samples, two a symbol. Run it with the Python that has gnuradio.

usage: gnuradio_receiver.py FILE. Prints the symbols decided per CPU second, all threads counted.
"""

import statistics
import sys
import time

import numpy as np
from gnuradio import blocks, digital, filter, gr

SYMBOLS = 2_000_000
FILTERS = 32
LOOP_BANDWIDTH = 0.03


def symbols_per_second(samples):
    qpsk = digital.constellation_qpsk().base()
    taps = filter.firdes.root_raised_cosine(FILTERS, 2 * FILTERS, 1, 0.35, 22 * FILTERS)
    clock = digital.symbol_sync_cc(
        digital.TED_SIGNAL_TIMES_SLOPE_ML, 2, LOOP_BANDWIDTH / 2,
        slicer=qpsk, interp_type=digital.IR_PFB_MF, n_filters=FILTERS, taps=taps,
    )  # fmt: skip
    graph = gr.top_block()
    graph.connect(
        blocks.vector_source_c(samples, True),
        blocks.head(gr.sizeof_gr_complex, 2 * SYMBOLS),
        clock,
        digital.costas_loop_cc(LOOP_BANDWIDTH, 4),
        digital.constellation_decoder_cb(qpsk),
        blocks.null_sink(gr.sizeof_char),
    )
    started = time.process_time()
    graph.run()
    return SYMBOLS / (time.process_time() - started)


if __name__ == "__main__":
    capture = np.fromfile(sys.argv[1], np.complex64).tolist()
    print(statistics.median(symbols_per_second(capture) for _ in range(3)))
