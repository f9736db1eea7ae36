"""Hands the captures on show to other programs, in the form that GNU Radio's ZMQ SUB source reads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import zmq

from firmware_interface.errors import InputError
from firmware_interface.samples import IQ
from testbed.rig.live.feed import bind_loopback, dropping_socket

QUEUED_CAPTURES = 16

Tap = Callable[[IQ], None]


@contextmanager
def open_tap(port: int) -> Iterator[tuple[str, Tap]]:
    """Give the address, and a function that publishes one capture as one frame of complex64 and never waits."""
    with dropping_socket(zmq.PUB, QUEUED_CAPTURES) as socket:
        try:
            port = bind_loopback(socket, port)
        except zmq.ZMQError as error:
            raise InputError(
                f"cannot listen on port {port}: {zmq.strerror(error.errno or 0)}. Choose another --iq-tap."
            ) from None
        yield f"tcp://127.0.0.1:{port}", lambda iq: socket.send(iq.astype(np.complex64).tobytes())
