"""Reads the monitor's IQ tap with GNU Radio's ZMQ SUB source. Run it with the Python that has gnuradio.

usage: gnuradio_tap.py ADDRESS SAMPLES FILE
"""

import sys

from gnuradio import blocks, gr, zeromq

address, samples, path = sys.argv[1:]
graph = gr.top_block()
sink = blocks.file_sink(gr.sizeof_gr_complex, path)
graph.connect(
    zeromq.sub_source(gr.sizeof_gr_complex, 1, address), blocks.head(gr.sizeof_gr_complex, int(samples)), sink
)
graph.run()
sink.close()
