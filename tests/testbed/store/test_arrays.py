import json
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr

from firmware_interface.errors import InputError
from testbed.store import arrays
from testbed.store.arrays import ArrayWriter, read_point_arrays


def stored(folder, points):
    found = {}
    for each in read_point_arrays(folder, points):
        with each.path.open("rb") as file:
            found |= {(point, each.variable.name): each.read(file, entry) for entry, point in enumerate(each.points)}
    return found


def test_any_arrays_in_any_order_come_back_exactly(tmp_path):
    rng, expected = np.random.default_rng(0), {}
    names = ["taps", "TAPS", "../up", "h/é $x$", "", "con", "n" * 300]
    for point in rng.integers(40, size=120):
        written = {}
        for name in rng.choice(names, rng.integers(4), replace=False).tolist():
            shape, dtype = rng.integers(4, size=rng.integers(4)), rng.choice(["?", "i1", ">i4", "f2", "c8", "c16", "U"])
            written[name] = np.asarray(rng.uniform(0, 100, shape)).astype(dtype).T
        ArrayWriter(tmp_path).write(point, written)
        expected[point] = written
    found = stored(tmp_path, range(40))
    assert found.keys() == {(point, name) for point, written in expected.items() for name in written}
    for (point, name), values in found.items():
        np.testing.assert_array_equal(values, expected[point][name])
        assert (values.shape, values.dtype.name) == (expected[point][name].shape, expected[point][name].dtype.name)
    assert [path.name for path in tmp_path.iterdir()] == ["arrays"]


def test_a_run_without_arrays_has_no_folder_for_them(tmp_path):
    ArrayWriter(tmp_path).write(0, {})
    assert not list(tmp_path.iterdir())
    assert read_point_arrays(tmp_path, [0]) == []


def test_numpy_and_json_alone_open_them(tmp_path):
    writer = ArrayWriter(tmp_path)
    for point in (2, 0):
        writer.write(point, {"h": np.full((2, point + 1), 1j * point)})
    line = json.loads((tmp_path / "arrays/index.jsonl").read_text().splitlines()[0])
    values = np.load(tmp_path / "arrays/0-h.npy")
    assert line == {"point": 2, "files": {"0-h.npy": {"start": 0, "shape": [2, 3]}}}
    np.testing.assert_array_equal(values, [2j] * 6 + [0] * 2)


def test_a_steady_coordinate_is_stored_once(tmp_path):
    writer = ArrayWriter(tmp_path)
    for point in range(5):
        writer.write(point, {"h": xr.DataArray([point, 1.0], {"offset_hz": [-1e6, 1e6]}, attrs={"units": "V"})})
    np.testing.assert_array_equal(np.load(tmp_path / "arrays/1-offset_hz.npy"), [-1e6, 1e6])
    values, coordinate = (each.variable for each in read_point_arrays(tmp_path, [4]))
    assert (values.dimensions, values.units, coordinate.coordinate_of) == (("offset_hz",), "V", "h")


def test_a_write_torn_at_any_byte_is_dropped_whole(tmp_path):
    writer, index, values = ArrayWriter(tmp_path), tmp_path / "arrays/index.jsonl", tmp_path / "arrays/0-a.npy"
    writer.write(0, {"a": [1.0]})
    first_line_bytes = index.stat().st_size
    writer.write(1, {"a": [2.0], "b": [3]})
    content = index.read_bytes()
    for cut in range(first_line_bytes, len(content)):
        index.write_bytes(content[:cut])
        values.write_bytes(values.read_bytes() + bytes(cut % 8))
        assert stored(tmp_path, [0, 1]) == {(0, "a"): 1}
        ArrayWriter(tmp_path).write(1, {"a": [cut + 0.5]})
        assert stored(tmp_path, [0, 1]) == {(0, "a"): 1, (1, "a"): cut + 0.5}
        assert np.load(values)[-1] == cut + 0.5


WRITE_FOREVER = """
import os, sys, pathlib, numpy as np
from testbed.store.arrays import ArrayWriter
writer, point = ArrayWriter(pathlib.Path(sys.argv[1])), int(sys.argv[2])
while True:
    writer.write(point, {"h": np.full(256 + point % 3, point + 1j * os.getpid()), "by": [os.getpid()]})
    os.write(1, b"%d\\n" % point)
    point += 1
"""


def test_kills_lose_and_mix_nothing(tmp_path):
    writers = {}
    for delay_s in (0, 0.003, 0.01, 0.02):
        command = [sys.executable, "-c", WRITE_FOREVER, tmp_path, str(len(writers))]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            first = process.stdout.readline()
            time.sleep(delay_s)
            process.kill()
            writers |= dict.fromkeys(map(int, (first + process.stdout.read()).split()), process.pid)
    found = stored(tmp_path, list(writers))
    assert len(writers) >= 4
    for point, pid in writers.items():
        np.testing.assert_array_equal(found[point, "h"], np.full(256 + point % 3, point + 1j * pid), strict=True)
        assert found[point, "by"] == pid


@pytest.mark.parametrize(
    ("value", "cause"),
    [([[1], [1, 2]], "differ in length"), ([{}], "numbers or text"), (np.zeros([1] * 17), "limit is 16")],
)
def test_what_is_no_array_is_refused_before_anything_is_written(tmp_path, value, cause):
    with pytest.raises(InputError, match=f"'bad'.*{cause}"):
        ArrayWriter(tmp_path).write(0, {"good": [1], "bad": value})
    assert not list(tmp_path.iterdir())


def test_masked_values_are_not_taken_for_readings(tmp_path):
    ArrayWriter(tmp_path).write(0, {"a": np.ma.masked_equal([1, -999], -999)})
    np.testing.assert_array_equal(stored(tmp_path, [0])[0, "a"], [1, np.nan])


def test_ever_new_names_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_FILES", 2)
    with pytest.raises(InputError, match="same names at every point"):
        ArrayWriter(tmp_path).write(0, {"a": [1], "b": [1], "c": [1]})


@pytest.mark.parametrize("file", ["0-a.npy", "arrays.json", "index.jsonl"])
def test_a_damaged_file_is_named(tmp_path, file):
    ArrayWriter(tmp_path).write(0, {"a": np.arange(9.0)})
    path = tmp_path / "arrays" / file
    path.write_bytes(path.read_bytes()[:-20] + b"\n")
    with pytest.raises(InputError, match=f"{file}.*restore"):
        stored(tmp_path, [0])
