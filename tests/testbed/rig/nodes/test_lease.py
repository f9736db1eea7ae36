import threading
import time
from contextlib import closing

import zmq

from testbed.rig.nodes.lease import RECONNECT_GRACE_S, Lease

CLOSED_CONNECTION = 999


def test_a_holder_that_ends_a_long_pause_on_a_connection_that_has_closed_gets_the_whole_grace():
    """Its client replaces a connection that dropped during the pause, often just after the request has left on it."""
    silenced, stopping = threading.Event(), threading.Event()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket, closing(Lease(socket, silenced.set)) as lease:
        lease.acquire("holder", CLOSED_CONNECTION)
        lease.pause()
        watch = threading.Thread(target=lease.watch, args=(stopping, lambda: None))
        watch.start()
        try:
            assert not silenced.wait(1.2 * RECONNECT_GRACE_S)
            asked_at_s = time.monotonic()
            lease.require("holder", CLOSED_CONNECTION)
            assert silenced.wait(30)
            assert time.monotonic() - asked_at_s > RECONNECT_GRACE_S and not lease.is_held()
        finally:
            stopping.set()
            watch.join()
