import os
import select
import threading
import tty

import pytest


class Controller:
    """A terminal that expects exactly these requests, in order, and gives each its reply."""

    def __init__(self, transcript):
        self._device, self._client = os.openpty()
        tty.setraw(self._client)
        self.port = os.ttyname(self._client)
        self._transcript = transcript
        self._heard = b""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        steps, answered = list(self._transcript), 0
        while (ready := select.select([self._device], [], [], 0.01)[0]) or not self._done.is_set():
            self._heard += os.read(self._device, 4096) if ready else b""
            while steps and self._heard[answered:].startswith(steps[0][0]):
                request, reply = steps.pop(0)
                answered += len(request)
                os.write(self._device, reply)

    def finish(self):
        self._done.set()
        self._thread.join()
        os.close(self._device)
        os.close(self._client)
        assert self._heard == b"".join(request for request, _ in self._transcript)


@pytest.fixture
def controller():
    made = []

    def make(*transcript):
        made.append(Controller(transcript))
        return made[-1].port

    yield make
    for each in made:
        each.finish()
