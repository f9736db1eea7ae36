import json

import numpy as np
import pytest

from firmware_interface.errors import InputError
from sim.truth import hidden_truth
from testbed.rig import load_rig, open_rig
from testbed.surface.search import METHODS, NoEffectError, load_search
from testbed.surface.search.on_rig import search_rig


def test_a_search_through_the_nodes_matches_the_hidden_truth():
    with open_rig("sim") as rig:
        result, truth = search_rig(rig), hidden_truth(rig)
        best = abs(truth.channel(truth.best_pattern())) ** 2
        found, plain = (abs(truth.channel(each)) ** 2 for each in (result.pattern, rig.panel.layout.plain_reflector()))
        assert 10 * np.log10(best / found) < 0.3
        assert result.gain_db == pytest.approx(10 * np.log10(found / plain), abs=0.15)
        assert np.array_equal(rig.panel.read_pattern(), result.pattern)
        with pytest.raises(InputError, match="budget"):
            search_rig(rig, budget=3)


def test_radios_joined_by_a_cable_get_the_diagnosis():
    with open_rig(load_rig("sim").with_keys({"sim.channel.cable_loss_db": 40})) as rig, pytest.raises(NoEffectError):
        search_rig(rig)


def test_the_command_writes_a_folder_with_its_report(cli, tmp_path):
    printed = json.loads(cli("search", "--budget", 40, "--out", "found", "--json").stdout)
    saved = load_search(tmp_path / "found")
    assert (printed["gain_db"], printed["readings"], printed["backend"]) == (saved.gain_db, 40, "simulated")
    report = (tmp_path / printed["report"]).read_text()
    assert all(words in report for words in ("Pattern", "Convergence", "Inferred directions", "azimuth", "simulated"))


def test_the_command_names_its_methods_and_leaves_nothing_after_bad_input(cli, tmp_path):
    usage = "".join(cli("search", "--help").stdout.split())
    assert all(method in usage for method in METHODS)
    assert "row-column" in cli("search", "--method", "best", "--out", "found", status=2).stderr
    assert not (tmp_path / "found").exists()
