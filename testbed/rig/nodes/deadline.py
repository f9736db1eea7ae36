"""How long a request may take, and what is to blame when it takes longer."""

import time

from testbed.rig.nodes import messages

SLOWEST_RATE_BIT_S = 1e6
"""Below the rate that heartbeats need, so a transfer on a live connection always has time enough."""
MAX_DROPS = 4
STOPPED_AFTER_S = 1.0
"""A longer gap means that the process was stopped, since a waiting client asks for the time five times a second."""

_NETWORK_REMEDY = "check the network, which must carry at least 2 Mbit/s"


class Deadline:
    """The node's work has `work_s`. A long request or reply has its own time to travel, which is not the device's."""

    def __init__(self, method: str, work_s: float) -> None:
        self._method, self._work_s = method, work_s
        self._drops = 0
        self.begin_work()

    def begin_work(self) -> None:
        self._travelling_bytes = 0
        self._asked_at_s = time.monotonic()
        self._ends_at_s = self._asked_at_s + self._work_s

    def begin_transfer(self, size_bytes: int) -> None:
        self._travelling_bytes = size_bytes
        self._asked_at_s = time.monotonic()
        self._ends_at_s = self._asked_at_s + messages.HEARTBEAT_TIMEOUT_MS / 1000 + 8 * size_bytes / SLOWEST_RATE_BIT_S

    def count_drop(self) -> None:
        self._drops += 1

    def left_s(self) -> float:
        """Time in which the process was stopped does not count, since a node inside it was stopped too."""
        unwatched_s = time.monotonic() - self._asked_at_s
        self._asked_at_s += unwatched_s
        if unwatched_s > STOPPED_AFTER_S:
            self._ends_at_s += unwatched_s
        return 0.0 if self._drops > MAX_DROPS else max(self._ends_at_s - time.monotonic(), 0.0)

    def fault(self) -> str:
        """Why no time is left, to follow the node's name."""
        if self._drops > MAX_DROPS:
            return f"lost its connection {self._drops} times during {self._method}: {_NETWORK_REMEDY}"
        if self._travelling_bytes:
            size_mb = self._travelling_bytes / 1e6
            return f"is too slow to reach for the {size_mb:.1f} MB of {self._method}: {_NETWORK_REMEDY}"
        suspects = "the network, which dropped the connection meanwhile, " if self._drops else ""
        return f"did not answer {self._method} within {self._work_s:g} s: check {suspects}its device and its log"
