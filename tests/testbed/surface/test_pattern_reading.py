"""Patterns and codebooks in the forms that other labs save."""

import json

import numpy as np
import pytest
from scipy.io import savemat

from testbed import InputError, PanelLayout, run_experiment
from testbed.surface.named_patterns import pattern_source, stated_pattern
from testbed.surface.pattern_reading import read_patterns

LAYOUT = PanelLayout(rows=16, columns=16)
BOOK = LAYOUT.random_patterns(np.random.default_rng(0), 3)
HEX = [LAYOUT.pattern_to_hex(pattern) for pattern in BOOK]


def cells(items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def structures(patterns):
    """As MATLAB's `beams(k).pattern = ...` makes them."""
    array = np.empty(len(patterns), [("pattern", object), ("number", object)])
    for index, pattern in enumerate(patterns):
        array[index] = pattern, index + 1
    return array


FORMS = {
    "commands.txt": "".join(f"!{text} [{number}]\r\n\r\n" for number, text in enumerate(HEX, 1)),
    "table.csv": "\ufeffBeams of 2024\npattern;angle\n" + "".join(f'"{text.lower()}";1,5\n' for text in HEX),
    "savetxt.txt": "".join(f"{-30:.18e} {text}\n" for text in HEX),
    "commented.txt": "\n".join([*HEX, f"# {HEX[0]}"]),
    "list.json": json.dumps(HEX),
    "records.json": json.dumps({"carrier": 5.53e9, "beams": [{"id": 1, "hex": text, "at": [0, 1]} for text in HEX]}),
    "pairs.json": json.dumps([[text, 10] for text in HEX]),
    "unnamed.json": json.dumps([["", text] for text in HEX]),
    "named.json": json.dumps(dict(zip("abc", BOOK.tolist(), strict=True))),
    "numbers.json": json.dumps(BOOK.astype(int).tolist()),
    "stack.npy": BOOK.astype(float),
    "text.npy": np.array(HEX),
    "first.mat": {"book": BOOK, "angles": [1, 2, 3]},
    "last.mat": {"book": np.moveaxis(BOOK, 0, 2).astype(float)},
    "cells.mat": {"book": cells(list(BOOK))},
    "hex-cells.mat": {"book": cells(HEX)},
    "structures.mat": {"beams": structures(BOOK)},
    "characters.mat": {"book": np.array(HEX)},
}


def save(path, content):
    if path.suffix == ".mat":
        savemat(path, content, do_compression=True)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        path.write_bytes(content.encode())
    return path


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_codebook_gives_the_same_patterns(tmp_path, name):
    read = read_patterns(save(tmp_path / name, FORMS[name]))
    assert np.array_equal([stated_pattern(each, LAYOUT, None, 5.53e9, 0) for each in read], BOOK)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("short.txt", f"{HEX[0]}\n{HEX[1][:-1]}", "pattern 2 has 63 hex digits"),
        ("typo.txt", f"{HEX[0]}\n{HEX[1][:-1]}O", "line 2, has 'o'"),
        ("bare.txt", f"{HEX[0]}\n{HEX[1][2:]}", "line 2.*with 0x"),
        ("letter.txt", f"{HEX[0]}\nO{HEX[1][1:]}\n{HEX[2]}", "line 2.*with 0x"),
        ("clipped.json", json.dumps([HEX[0], HEX[1][1:], HEX[2]]), "with 0x"),
        ("two.mat", {"a": BOOK, "b": BOOK}, "each of a, b"),
        ("cube.mat", {"a": np.zeros((4, 4, 4))}, "cell array"),
        ("ragged.json", "[[0, 1], [1]]", "equally long rows"),
        ("gap.json", "[[[null, 1], [1, 1]], [[0, 1], [1, 0]]]", "equally long rows"),
        ("null.json", json.dumps([HEX[0], None, HEX[1]]), "nothing at place 2"),
        ("empty-cell.mat", {"a": cells([BOOK[0], np.empty((0, 0)), BOOK[1]])}, "nothing at place 2"),
        ("empty-field.mat", {"a": structures([BOOK[0], np.empty((0, 0)), BOOK[1]])}, "nothing at place 2"),
        ("null-field.json", json.dumps([{"hex": HEX[0]}, {"hex": None}, {"hex": HEX[1]}]), "nothing at place 2"),
        ("cut.json", "[[0, 1], [1", "not valid JSON"),
        ("objects.npy", cells([{}]), "not of Python objects"),
        ("flat.npy", BOOK.reshape(3, -1), "flattened"),
        ("several.txt", "\n".join(HEX), "holds 3 patterns, and one is needed"),
    ],
)
def test_a_damaged_or_ambiguous_file_is_refused_with_its_cause(tmp_path, name, content, words):
    with pytest.raises(InputError, match=words):
        stated_pattern(pattern_source(str(save(tmp_path / name, content))), LAYOUT, None, 5.53e9, 0)


def test_many_titled_beams_and_a_table_of_cells_keep_their_order(tmp_path):
    titled = "".join(f"Beam {number}\n{HEX[number % 3]}\n" for number in range(200))
    assert read_patterns(save(tmp_path / "titled.txt", titled)) == [HEX[number % 3].lower() for number in range(200)]
    table = cells([BOOK[0], BOOK[1], BOOK[2], ~BOOK[0]]).reshape(2, 2, order="F")
    assert np.array_equal(read_patterns(save(tmp_path / "table.mat", {"a": table})), [*BOOK, ~BOOK[0]])


def test_a_table_of_structures_is_numbered_by_columns_as_in_matlab(tmp_path):
    table = structures([*BOOK, ~BOOK[0]]).reshape(2, 2, order="F")
    assert np.array_equal(read_patterns(save(tmp_path / "table.mat", {"beams": table})), [*BOOK, ~BOOK[0]])


@pytest.mark.parametrize("title", ["{number}", "{number}, {angle_deg}", "{angle_deg}°", "θ = {angle_deg}"])
def test_titles_without_a_word_are_no_rows_of_states(tmp_path, title):
    lines = [f"{title.format(number=number, angle_deg=number - 100)}\n{HEX[number % 3]}\n" for number in range(200)]
    (tmp_path / "titled.txt").write_text("".join(lines), "utf-16")
    assert read_patterns(tmp_path / "titled.txt") == [HEX[number % 3].lower() for number in range(200)]


def test_hex_in_a_title_is_not_the_pattern(tmp_path):
    (pattern,) = read_patterns(save(tmp_path / "titled.txt", "Panel 0x3F\n0 1 1 0\n1 0 0 1\n"))
    assert pattern.tolist() == [[0, 1, 1, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize("name", ["book.txt", "book"])
def test_a_sweep_has_a_point_for_each_line_and_repeats_from_its_own_copies(tmp_path, name):
    files = [save(tmp_path / name, FORMS["commands.txt"]), save(tmp_path / "one.txt", HEX[1])]
    run = run_experiment({"measure": "power", "grid": {"pattern": files}}, tmp_path / "run", report=False, workers=1)
    assert list(run.results["pattern"]) == ["book", "book-2", "book-3", "one"]
    assert list(run.results["pattern_hex"]) == [*HEX, HEX[1]]
    for file in files:
        file.unlink()
    again = run_experiment(tmp_path / "run" / "experiment.toml", tmp_path / "again", report=False, workers=1)
    assert again.results[["pattern", "pattern_hex"]].equals(run.results[["pattern", "pattern_hex"]])
