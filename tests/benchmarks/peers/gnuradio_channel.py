"""GNU Radio's `channel_model` with noise, offsets and an echo. Prints the samples made per CPU second."""

import time

import numpy as np
from gnuradio import blocks, channels, gr

SAMPLES = 8_000_000


def samples_per_second():
    graph = gr.top_block()
    graph.connect(
        blocks.vector_source_c(np.exp(0.7j * np.arange(10_000)).tolist(), True),
        blocks.head(gr.sizeof_gr_complex, SAMPLES),
        channels.channel_model(noise_voltage=0.05, frequency_offset=0.03, epsilon=1.000021, taps=[1, 0.1j]),
        blocks.null_sink(gr.sizeof_gr_complex),
    )
    started = time.process_time()
    graph.run()
    return SAMPLES / (time.process_time() - started)


print(max(samples_per_second() for _ in range(3)))
