"""A connection to a node that lasts through a pause of this process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from firmware_interface.errors import RisTestbedError
from testbed.rig.nodes.client import Call, NodeClient, NodeRejoinedError
from testbed.rig.nodes.messages import SESSION
from testbed.rig.pausing import in_pausing_thread


class PausableClient(NodeClient):
    _unreported: NodeRejoinedError | None = None

    def reserved(self) -> AbstractContextManager[object]:
        """Waits for the request under way, and holds back those of other threads."""
        return self._lock

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The node keeps this coordinator's settings and models while the block lasts, though the connection drops."""
        with self._lock:
            self._tell("pause")
            try:
                yield
            finally:
                self._tell("ping")

    def call(self, call: Call) -> Any:
        with self._lock:
            if unreported := self._unreported:
                if not in_pausing_thread():
                    self._unreported = None
                raise unreported
            try:
                return super().call(call)
            except NodeRejoinedError as error:
                if in_pausing_thread():  # it is raised only once, and the program must hear of it
                    self._unreported = error
                raise

    def _tell(self, method: str) -> None:
        with suppress(RisTestbedError):  # the program's next request meets the same fault
            if self.reachable:
                self.call(Call(None, SESSION, method))
