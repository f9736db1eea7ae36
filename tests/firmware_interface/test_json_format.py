import json
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat


class Note(msgspec.Struct):
    text: str
    levels_db: list[float]
    at: datetime


def with_several_levels(table):
    level_db = table.pop("level_db")
    return table | {"levels_db": [level_db]}


FORMAT = JsonFormat("note", 2, Note, max_bytes=1 << 20, migrations={1: with_several_levels})
NOTE = Note("走廊", [-3.5, 0.1], datetime(2026, 5, 1, tzinfo=UTC))
SAVED = FORMAT.encode(NOTE)


def test_a_record_is_plain_json_that_starts_with_its_kind_and_version():
    assert list(json.loads(SAVED).items())[:3] == [("kind", "note"), ("version", 2), ("text", "走廊")]
    assert FORMAT.encode(msgspec.structs.replace(NOTE, levels_db=np.array(NOTE.levels_db))) == SAVED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_saved_again_by_a_windows_editor_reads_the_same(tmp_path, encoding):
    (tmp_path / "note.json").write_text(SAVED.decode(), encoding, newline="\r\n")
    assert FORMAT.read(tmp_path / "note.json") == NOTE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SAVED.replace(b'"version": 2', b'"version": 3'), "format version 3.*upgrade"),
        (SAVED.replace(b'"version": 2,', b""), "no format version"),
        (SAVED.replace(b'"note"', b'"run"'), "kind 'run'"),
        (b"{}", "states no kind of record"),
        (SAVED[:-20], "damaged"),
        (SAVED.decode().encode("gbk"), "save it as UTF-8"),
        (b" " * (2 << 20), "over 1 MB"),
    ],
    ids=range(7),
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "note.json").write_bytes(content)
    with pytest.raises(InputError, match=f"note.json .*{cause}"):
        FORMAT.read(tmp_path / "note.json")


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(SAVED)), st.binary(max_size=3), st.integers(0, 3))
def test_any_damage_gives_a_record_or_an_input_error(at, inserted, removed):
    try:
        assert isinstance(FORMAT.decode(SAVED[:at] + inserted + SAVED[at + removed :], "it"), Note)
    except InputError as error:
        assert str(error).startswith("it ")


def test_only_a_field_that_is_an_array_becomes_one():
    fields = [("weights", np.ndarray), ("conditions", dict[str, object]), ("by_number", dict[int, str])]
    stored = JsonFormat("mixed", 1, mixed := msgspec.defstruct("Mixed", fields))
    conditions = {"frequency_hz": 5.53e9, "position_m": [1, 0, 2], "scenario": "uma_los"}
    read = stored.decode(stored.encode(mixed(np.eye(2), conditions, {3: "a"})), "it")
    assert (read.weights == np.eye(2)).all() and (read.conditions, read.by_number) == (conditions, {3: "a"})


FIRST_VERSION = {"kind": "note", "version": 1, "text": "hall", "level_db": -3.5, "at": "2026-05-01T00:00:00Z"}


def test_an_old_record_takes_each_step_from_its_own_version_on():
    def with_louder_levels(table):
        return table | {"levels_db": [level_db + 10 for level_db in table["levels_db"]]}

    third = JsonFormat("note", 3, Note, migrations={2: with_louder_levels, 1: with_several_levels})
    assert third.decode(json.dumps(FIRST_VERSION).encode(), "it") == Note("hall", [6.5], NOTE.at)
    assert third.decode(SAVED, "it").levels_db == [6.5, 10.1]
    assert third.decode(third.encode(NOTE), "it") == NOTE


@pytest.mark.parametrize(("version", "steps"), [(2, []), (3, [2]), (3, [1]), (1, [1]), (2, [1, 2])])
def test_a_format_cannot_be_defined_with_a_step_missing_or_to_spare(version, steps):
    with pytest.raises(ValueError, match=f"version {version} of the note format needs migrations"):
        JsonFormat("note", version, Note, migrations=dict.fromkeys(steps, dict))


def test_an_old_record_that_a_migration_cannot_take_is_damaged():
    with pytest.raises(InputError, match=r"old.json is damaged .*version 1.*level_db"):
        FORMAT.decode(json.dumps(FIRST_VERSION).replace("level_db", "level").encode(), "old.json")
