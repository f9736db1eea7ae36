"""A capture's `time_s` is within its `time_error_s` of the first sample, however late the host or the radio is."""

import time

import pytest

from sim.emulators.pluto_buffers import ReceiveQueue

DELAY_S = 0.05
SETTLING_SAMPLES = 128


@pytest.fixture
def timed_capture(bench, radios, monkeypatch):
    """Gives a capture, and the time at which the emulator took its first sample. On Linux they share a clock."""
    _, rx = radios(tx=None)
    digitise, starts_s = bench.rx.pluto.digitise, []

    def note_start(start_s, samples):
        starts_s.append(start_s)
        return digitise(start_s, samples)

    def capture(samples):
        starts_s.clear()
        taken = rx.capture(samples)
        return taken, starts_s[0] + SETTLING_SAMPLES / taken.settings.sample_rate_hz

    monkeypatch.setattr(bench.rx.pluto, "digitise", note_start)
    return capture


@pytest.mark.parametrize("samples", [1000, 400_000], ids=["one block", "a stream"])
def test_a_queue_fills_while_the_reply_to_its_opening_is_late(bench, timed_capture, samples):
    bench.rx.faults.inject("late_reply", "OPEN", DELAY_S)
    capture, first_sample_s = timed_capture(samples)
    assert not bench.rx.faults.pending
    assert capture.time_s == pytest.approx(first_sample_s, abs=capture.time_error_s)


def test_an_open_block_fills_only_once_a_late_request_arrives(timed_capture, monkeypatch):
    next_block = ReceiveQueue.next_block

    def next_block_late(queue, size):
        time.sleep(DELAY_S)
        return next_block(queue, size)

    timed_capture(1000)
    monkeypatch.setattr(ReceiveQueue, "next_block", next_block_late)
    capture, first_sample_s = timed_capture(1000)
    assert capture.time_s == pytest.approx(first_sample_s, abs=capture.time_error_s)
