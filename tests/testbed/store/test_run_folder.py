import json
import math
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_interface.errors import DeviceError, InputError
from testbed.store import own_csv
from testbed.store.rows import Rows
from testbed.store.run_folder import RunFolder


def opened(path, settings=None, command="sweep", **options):
    return RunFolder.open(path, command, settings or {"seed": 1}, **options)


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_the_marker_tells_the_command_its_settings_its_starts_and_whether_it_finished(tmp_path):
    with opened(tmp_path) as folder:
        folder.rows().append({"x": 1})
        folder.save({"best": np.float64(2.5)})
    assert not RunFolder.read(tmp_path).finished
    with opened(tmp_path) as folder:
        assert folder.is_resumed and folder.get("best") == 2.5
        folder.rows().append({"x": 2})
        folder.finish()
    marker = json.loads((tmp_path / "run.json").read_bytes())
    assert [marker[key] for key in ("kind", "version", "command", "finished")] == ["run", 2, "sweep", True]
    assert (marker["settings"], marker["best"]) == ({"seed": 1}, 2.5)
    assert [start["versions"]["numpy"] for start in marker["starts"]] == [np.__version__] * 2
    assert RunFolder.read(tmp_path, "sweep").table()["x"].tolist() == [1, 2]
    assert {path.name for path in tmp_path.iterdir()} == {"run.json", "results.csv"}


def test_other_settings_another_command_and_a_finished_folder_are_refused_untouched(tmp_path):
    with opened(tmp_path, {"seed": 1, "stop": {"errors": 100}}) as folder:
        folder.write("a/b.txt", b"kept")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"stop\.errors was 100 and is now 5; new was not set and is now 0\. Undo"):
        opened(tmp_path, {"seed": 1, "stop": {"errors": 5}, "new": 0}).__enter__()
    with pytest.raises(InputError, match="holds an unfinished `sweep`"):
        opened(tmp_path, command="search").__enter__()
    with pytest.raises(InputError, match="made by `sweep`, and a folder of `search`"):
        RunFolder.read(tmp_path, "search")
    assert contents(tmp_path) == before
    with opened(tmp_path, {"seed": 1}, comparable=lambda table: {"seed": table["seed"]}) as folder:
        folder.finish()
    with pytest.raises(InputError, match="never overwritten: it holds a finished `sweep`"):
        opened(tmp_path).__enter__()
    with opened(tmp_path, accept_finished=True) as folder:
        assert folder.finished


def test_a_setting_that_the_folder_lacks_counts_as_its_default(tmp_path):
    class Settings(msgspec.Struct):
        seed: int
        block: tuple[int, int] = (1, 1)

    with opened(tmp_path) as folder:
        folder.begin()
    with pytest.raises(InputError, match=r"block was \[1, 1\] and is now \[2, 1\]"):
        opened(tmp_path, Settings(1, (2, 1))).__enter__()
    with opened(tmp_path, Settings(1)) as folder:
        assert folder.is_resumed


def test_a_second_writer_and_a_strangers_folder_are_refused(tmp_path):
    with opened(tmp_path / "run") as folder:
        with pytest.raises(InputError, match="another process is writing"):
            opened(tmp_path / "run").__enter__()
        folder.begin()
    with pytest.raises(InputError, match="not a run folder"):
        opened(tmp_path).__enter__()
    with pytest.raises(RuntimeError, match="written only inside"):
        folder.write("late.txt", b"")


def test_a_command_that_fails_before_it_keeps_anything_leaves_nothing(tmp_path):
    with pytest.raises(DeviceError) as failure, opened(tmp_path / "runs" / "new") as folder:
        folder.rows()
        raise DeviceError("unplugged")
    assert not list(tmp_path.iterdir()) and not hasattr(failure.value, "__notes__")


def test_a_stopped_command_says_how_to_resume_in_its_dated_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt) as stop, opened(None, parent=tmp_path) as folder:
        folder.rows().append({"x": 1})
        raise KeyboardInterrupt
    assert f"--out {folder.path}" in stop.value.__notes__[0] and folder.path.name.startswith("sweep-")


TEXTS = st.text(st.sampled_from("a'\",\n=-+@ \t7é"), min_size=1) | st.sampled_from(
    ["NA", "nan", "007", "0x1E5", "True"]
)
ROWS = st.fixed_dictionaries(
    {"point": st.just(0)},
    optional={"x": st.floats(), "z": st.complex_numbers(allow_infinity=False, allow_nan=False), "-t,": TEXTS},
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(ROWS, min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_any_rows_in_any_order_and_over_two_starts_come_back_exactly(tmp_path_factory, rows, random):
    path, numbers = tmp_path_factory.mktemp("rows"), random.sample(range(len(rows)), len(rows))
    for some in (numbers[:2], numbers[2:]):
        with opened(path) as folder:
            for number in some:
                folder.rows(key="point", sync=False).add(number, rows[number] | {"point": number})
    table = RunFolder.read(path).table()
    assert table["point"].tolist() == list(range(len(rows)))
    for row, read in zip(rows, table.drop(columns="point").to_dict("records"), strict=False):
        for name, value in read.items():
            expected = row.get(name, math.nan)
            assert value == expected or (value != value and expected != expected)


def test_a_row_cut_at_any_byte_is_dropped_and_the_others_stay(tmp_path):
    rows = [{"point": n, "note": 'two\nlines, "quoted"\n', "x": 1.25} for n in range(3)]
    with opened(tmp_path) as folder:
        for row in rows:
            folder.rows().append(row)
    whole = (tmp_path / "results.csv").read_bytes()
    for size in range(whole.index(b"\r\n2,") + 2, len(whole) - 1):
        (tmp_path / "results.csv").write_bytes(whole[:size])
        assert RunFolder.read(tmp_path).table().to_dict("records") == rows[:2]
        with opened(tmp_path) as folder:
            assert len(folder.rows(sync=False)) == 2
            folder.rows().append(rows[2])
        assert (tmp_path / "results.csv").read_bytes() == whole


@pytest.mark.parametrize(
    ("last", "is_finished", "is_kept"),
    [
        (b"1,0x0F0F", False, True),
        (b"1,0x0F", False, False),
        (b"1,2027-01-02T14:57:50.809+00:00", False, True),
        (b"1,2.5", False, False),
        (b"1,2.5", True, True),
        (b"1", True, False),
        (b"\0\0\0\0", True, False),
    ],
)
def test_a_last_row_without_a_line_break_stays_only_if_it_must_be_whole(last, is_finished, is_kept):
    above = b"n,last\r\n0,0xFFFF\r\n"
    assert own_csv.whole_bytes(above + last, is_finished) == len(above) + is_kept * len(last)


def test_a_late_column_keeps_the_last_one_last_and_opens_without_us(tmp_path):
    with opened(tmp_path) as folder:
        folder.rows().append({"point": 0, "name": "=1+1", "at": "noon"})
        folder.rows().append({"point": 1, "evm_db": np.float32(-0.5), "ok": np.True_, "at": "one"})
    assert (tmp_path / "results.csv").read_text().splitlines() == [
        "point,name,evm_db,ok,at",
        "0,'=1+1,,,noon",
        "1,,-0.5,True,one",
    ]
    assert pd.read_csv(tmp_path / "results.csv")["evm_db"][1] == -0.5


def test_what_no_cell_can_hold_is_refused_by_name_and_leaves_the_table_usable(tmp_path):
    with opened(tmp_path) as folder:
        for row, message in [({"taps": [1]}, "taps is of type list"), ({"a\nb": 1}, "cannot name a column")]:
            with pytest.raises(InputError, match=message):
                folder.rows().append(row)
        folder.rows().append({"text": "a\r\nb\0\udcff"})
        assert folder.table()["text"].tolist() == ["a\nb\ufffd\ufffd"]


def test_a_torn_row_that_a_spreadsheet_has_filled_up_never_counts_as_done(tmp_path):
    with opened(tmp_path) as folder:
        folder.rows(key="point").add(0, {"point": 0, "x": 12.5, "finished_at": "noon"})
    with (tmp_path / "results.csv").open("ab") as file:
        file.write(b"1,1,\r\n")
    with opened(tmp_path) as folder, pytest.raises(InputError, match="row 3 has no finished_at"):
        folder.rows(key="point")


def test_a_cell_that_was_mistyped_is_named(tmp_path):
    with opened(tmp_path) as folder:
        folder.rows().append({"point": 0, "x": 1.5})
    (tmp_path / "results.csv").write_bytes(b"point,x\r\n0,1.5\r\n1,\r\n2,3.00-\r\n")
    with pytest.raises(InputError, match=r"row 4, column x: '3\.00-' is no number"):
        folder.table()


@pytest.mark.parametrize("rows", [b"0,1,5\r\n1,2,5\r\n", b"0,1\r\n1,2,5\r\n", b'0,"1,5"\r\n'])
def test_decimal_commas_are_refused_and_never_read_as_other_numbers(tmp_path, rows):
    with opened(tmp_path) as folder:
        folder.rows().append({"point": 0, "x": 1.5})
    (tmp_path / "results.csv").write_bytes(b"point,x\r\n" + rows)
    with pytest.raises(InputError, match="not as the run wrote it"):
        folder.table()


def test_a_folder_that_was_emptied_by_hand_takes_over_no_waiting_row(tmp_path):
    with opened(tmp_path) as folder:
        folder.rows(key="point").add(1, {"point": 1})
    (tmp_path / "run.json").unlink()
    with opened(tmp_path, {"seed": 2}) as folder:
        assert len(folder.rows(key="point")) == 0


def test_a_skipped_row_is_missing_again_at_the_next_start(tmp_path):
    with opened(tmp_path) as folder:
        folder.rows(key="point").add(1, {"point": 1})
        assert len(folder.rows()) == 1 and folder.table().empty
        folder.rows().skip(0)
        assert folder.table()["point"].tolist() == [1]
    with opened(tmp_path) as folder:
        assert [number in folder.rows(key="point") for number in range(3)] == [False, True, False]


@pytest.mark.parametrize("name", ["results.csv", "faults.csv"])
def test_rows_wait_on_the_disk_while_a_spreadsheet_locks_their_file(tmp_path, monkeypatch, name):
    def locked(*arguments):
        raise PermissionError(13, "Permission denied")

    with pytest.raises(PermissionError, match="Close the program"), opened(tmp_path) as folder:
        folder.rows(name).append({"z": 0j})
        monkeypatch.setattr(Rows, "_append", locked)
        folder.rows(name).append({"z": 1 - 2j, "late": math.inf})
        folder.finish()
    monkeypatch.undo()
    with opened(tmp_path) as folder:
        assert len(folder.rows(name)) == 2
        folder.finish()
    table = folder.table(name)
    assert (table["z"].tolist(), table["late"][1]) == ([0, 1 - 2j], math.inf)
    assert not (tmp_path / ".waiting").exists()


def test_a_saved_model_is_taken_in_whole_or_not_at_all(tmp_path):
    def save(place: Path, fail: bool = False):
        (place / "model.json").write_text("{}")
        if fail:
            raise OSError("disk full")

    with opened(tmp_path) as folder:
        with pytest.raises(OSError, match="disk full"):
            folder.keep(lambda place: save(place, fail=True))
        folder.keep(save, "links/start")
    assert {path.relative_to(tmp_path).as_posix() for path in contents(tmp_path)} == {
        "run.json",
        "links/start/model.json",
    }


WRITER = """
import sys
from testbed.store.run_folder import RunFolder
with RunFolder.open(sys.argv[1], "sweep", {"seed": 1}) as folder:
    rows = folder.rows(key="point", sync=False)
    for turn in range(10**9):
        if (number := turn ^ 1) not in rows:
            rows.add(number, {"point": number, f"late_{number // 40 % 50}": 1, "note": 'a,"b"\\nc'})
            print(number, flush=True)
"""


def test_no_row_that_was_added_is_lost_or_doubled_by_kills(tmp_path):
    added = []
    for rows_before_kill in (3, 45, 70):
        with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE) as process:
            added += [int(process.stdout.readline()) for _ in range(rows_before_kill)]
            time.sleep(0.003)
            process.send_signal(signal.SIGKILL)
            added += map(int, process.stdout.read().split())
    with opened(tmp_path) as folder:
        assert all(number in folder.rows(key="point") for number in added)
    table = folder.table()
    assert table["point"].tolist() == list(range(len(table))) and set(table["note"]) == {'a,"b"\nc'}


def test_a_column_of_flags_that_later_holds_a_complex_number_is_read(tmp_path):
    with RunFolder.open(tmp_path / "run", "run", {}) as folder:
        for value in (False, 2j):
            folder.rows().append({"gain": value})
        assert folder.table()["gain"].tolist() == [0, 2j]
