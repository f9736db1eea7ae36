import functools
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

from firmware_interface.errors import InputError
from testbed.store.own_code import own_code, pickle_for_workers

TAPS = np.array([1.0, 0.5j], np.complex64)


def energy(scale):
    return scale * float(np.sum(np.abs(TAPS) ** 2))


def scaled(scale):
    def measure(offset):
        return energy(scale) + offset  # a comment that the copy keeps

    return measure


def kept(code, folder):
    return own_code(code.keep(folder).reference, "measure", folder)


@pytest.mark.parametrize(
    "function",
    [
        scaled(2),
        [lambda offset: 0, lambda offset: energy(2) + offset][1],
        [lambda offset, scale=scale: energy(scale) + offset for scale in (1, 2)][1],
        functools.partial(lambda scale, offset: energy(scale) + offset, 2),
    ],
)
def test_the_kept_copy_runs_by_itself_and_has_the_same_digest(function, tmp_path):
    code = own_code(function, "measure")
    copy = kept(code, tmp_path)
    assert (copy(1), copy.digest, code.missing) == (3.5, code.digest, ())
    assert not code.keeps_state


def test_the_digest_follows_constants_and_not_state(monkeypatch):
    calls, count = [], 0

    def counting():
        nonlocal count
        count += 1
        calls.append(count)

    before = own_code(counting, "measure")
    counting()
    assert own_code(counting, "measure").digest == before.digest
    assert before.keeps_state
    first = own_code(scaled(2), "measure")
    assert "a comment that the copy keeps" in first.source
    assert own_code(scaled(2), "measure").digest == first.digest != own_code(scaled(3), "measure").digest
    monkeypatch.setitem(globals(), "TAPS", TAPS * 2)
    assert own_code(scaled(2), "measure").digest != first.digest


def test_an_objects_parameters_count_and_what_its_methods_assign_does_not():
    class Meter:
        def __init__(self, scale):
            self.scale, self.calls = scale, 0

        def __call__(self):
            self.calls += 1
            return self.scale

    used = Meter(2)
    used()
    assert own_code(used, "x").digest == own_code(Meter(2), "x").digest != own_code(Meter(3), "x").digest


def test_a_function_without_source_still_has_a_digest():
    one, same, other = (own_code(eval(text), "measure") for text in ("lambda: 1", "lambda: 1", "lambda: 2"))
    assert one.digest == same.digest != other.digest
    assert one.missing == ("function",)


def test_a_file_is_kept_with_its_neighbours_and_travels_without_them(tmp_path):
    (tmp_path / "mine.py").write_text("import neighbour_of_mine\ndef double(x):\n    return neighbour_of_mine.K * x\n")
    (tmp_path / "neighbour_of_mine.py").write_text("K = 2\n")
    code = own_code("mine.py:double", "measure", tmp_path)
    record = code.keep(tmp_path / "run")
    assert (tmp_path / "run" / record.file).with_name("neighbour_of_mine.py").read_text() == "K = 2\n"
    program = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read())(21))"
    sent = pickle_for_workers(code.function, [code])
    assert subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True).stdout.strip() == b"42"
    assert pickle.loads(pickle_for_workers(code, [code])).digest == code.digest

    (tmp_path / "neighbour_of_mine.py").write_text("K = 2  # only a comment\n")
    assert own_code("mine.py:double", "measure", tmp_path).digest == code.digest
    (tmp_path / "neighbour_of_mine.py").write_text("K = 3\n")
    assert own_code("mine.py:double", "measure", tmp_path).digest != code.digest


def test_what_cannot_travel_or_is_no_function_is_named():
    lock = threading.Lock()
    code = own_code(lambda: lock.locked(), "measure")
    assert code.missing == ("lock",)
    with pytest.raises(InputError, match=r"cannot be copied to other processes.*lock"):
        pickle_for_workers(code, [code])
    with pytest.raises(InputError, match="measure = 'evm' is not a function"):
        own_code("evm", "measure")
