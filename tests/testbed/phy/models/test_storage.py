import json
import pickle
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from firmware_interface.errors import InputError
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.storage import ARRAYS_FILE, DESCRIPTION_FILE, ModelFormat

MODEL = replace(load_model("16qam"), record={"seed": 3}, weights={"w": np.arange(6.0).reshape(2, 3).T})


@pytest.fixture
def folder(tmp_path):
    return MODEL.save(tmp_path / "my model")


def test_a_folder_keeps_everything_and_bytes_keep_what_a_node_needs(folder):
    for source in (folder, str(folder), folder / DESCRIPTION_FILE):
        loaded = load_model(source)
        assert (loaded.digest, loaded.name, loaded.record) == (MODEL.digest, "16qam", {"seed": 3})
        np.testing.assert_array_equal(loaded.weights["w"], MODEL.weights["w"])
    received = LinkModel.from_bytes(MODEL.to_bytes())
    assert received.digest == MODEL.digest != load_model("qpsk").digest and not received.weights


def test_a_folder_is_never_overwritten(folder):
    with pytest.raises(InputError, match="never overwritten"):
        load_model("qpsk").save(folder)
    assert load_model(folder).digest == MODEL.digest


def test_a_description_that_an_editor_has_reformatted_still_loads(folder):
    path = folder / DESCRIPTION_FILE
    text = json.dumps(json.loads(path.read_text()), indent=8, sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_model(folder).digest == MODEL.digest


@pytest.mark.parametrize("name", [ARRAYS_FILE, DESCRIPTION_FILE])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: content.replace(b'"seed": 3', b'"seed": 4').replace(b"F64", b"I64"),
        lambda content: pickle.dumps({"points": [1]}),
    ],
)
def test_damage_is_refused_by_name(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(InputError, match=r"my model.* is (damaged|not UTF-8)") as refusal:
        load_model(folder)
    assert name in str(refusal.value)


def test_no_flipped_bit_gives_another_model():
    content, rng = MODEL.to_bytes(), np.random.default_rng(0)
    for position in range(len(content)):
        flipped = bytearray(content)
        flipped[position] ^= 1 << rng.integers(8)
        with pytest.raises(InputError):
            LinkModel.from_bytes(bytes(flipped))


def test_a_record_may_hold_numpys_numbers_and_a_folder_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert replace(MODEL, record={"loss": np.float32(0.5)}).save("~/mine") == tmp_path / "mine"
    assert load_model("~/mine").record == {"loss": 0.5}


def test_a_missing_file_another_kind_and_a_newer_version_are_named(folder, tmp_path):
    class Empty(msgspec.Struct):
        pass

    (folder / ARRAYS_FILE).unlink()
    other = ModelFormat("selector", 1, Empty).save(tmp_path / "other", Empty(), {})
    newer = ModelFormat("link model", 2, Empty, migrations={1: dict}).save(tmp_path / "newer", Empty(), {})
    for source, cause in [(folder, f"no {ARRAYS_FILE}"), (other, "of kind .selector"), (newer, "version 2.*upgrade")]:
        with pytest.raises(InputError, match=cause):
            load_model(source)


def test_an_old_model_is_checked_as_it_was_saved_and_then_migrated(tmp_path):
    before, now = msgspec.defstruct("Before", [("mhz", float)]), msgspec.defstruct("Now", [("hz", float)])
    old = ModelFormat("tone", 1, before)
    new = ModelFormat("tone", 2, now, migrations={1: lambda table: {"hz": table["mhz"] * 1e6}})
    folder = old.save(tmp_path / "old", before(2.5), {"taps": np.arange(3)})
    for description, arrays in (new.load(folder), new.unpack(old.pack(before(2.5), {"taps": np.arange(3)}))):
        assert (description, arrays["taps"].tolist()) == (now(2.5e6), [0, 1, 2])
    (folder / "model.json").write_text((folder / "model.json").read_text().replace("2.5", "3.5"))
    with pytest.raises(InputError, match="has changed since it was saved"):
        new.load(folder)
    with pytest.raises(ValueError, match="needs migrations"):
        ModelFormat("tone", 2, now)
