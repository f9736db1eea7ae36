import csv

import pytest
from scipy.optimize import brentq

from firmware_interface.errors import InputError
from testbed.apps.reproduce.autoencoder import reproduce_autoencoder
from testbed.apps.reproduce.autoencoder_networks import PaperSystem, train_paper_system
from testbed.apps.reproduce.autoencoder_record import AutoencoderRecord, Widths
from testbed.measure import FrameLink
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.rig import open_rig
from testbed.store.run_folder import RunFolder
from testbed.surface.beam_choice import deploy_selector
from testbed.surface.selector import Selector

# The paper's own sizes take a minute, so tests/benchmarks/bench_selector.py runs those.
NARROW = Widths(selector=(64,) * 4, decoder=(48,) * 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    _, report = reproduce_autoencoder(tmp_path_factory.mktemp("autoencoder"), widths=NARROW, steps=300, lowest_ser=1e-3)
    return report.parent


@pytest.fixture
def result(folder):
    return RunFolder.read(folder).record(AutoencoderRecord)


def test_the_default_networks_have_the_papers_sizes():
    def sizes(layers):
        return [layers[0].in_features] + [layer.out_features for layer in layers[::2]]

    system = PaperSystem()
    assert sizes(system.encoder.layers) == [1, 256, 256, 2]
    assert sizes(system.selector) == [66, 400, 400, 400, 400, 32]
    assert sizes(system.decoder) == [2, 1024, 1024, 1024, 4]


def test_the_joint_loss_finds_the_best_beam_wherever_the_receiver_is(result, monkeypatch):
    assert result.codeword == result.best_codeword == 5
    monkeypatch.setattr("testbed.apps.reproduce.autoencoder_networks.RECEIVER_DEG", 100 + 11 * 60 / 31)
    _, history = train_paper_system(1, NARROW, steps=200)
    assert history[0].max() < 0.05
    assert history[-1, 11] > 0.9


def test_the_learned_link_matches_qpsk_and_gains_exactly_the_obstruction(result):
    assert result.loss_against_qpsk_db < 0.1
    assert [row.ser for row in result.gains] == [1e-1, 1e-2, 1e-3]
    assert result.summary()["gains"][1].paper_gain_db == (6, 8, 13)
    for row in result.gains:
        theory_db = brentq(lambda snr_db, ser=row.ser: qam_symbol_error_rate(snr_db, 2) - ser, 0, 20)
        assert row.qpsk_snr_db == pytest.approx(theory_db, abs=0.1)
        assert row.gain_db == pytest.approx([6, 7, 10], abs=0.15)


def test_top_k_needs_the_snr_that_theory_gives(result):
    needed_db = list(result.top_k_snr_db.values())
    assert needed_db == pytest.approx([8.22, 13.47, 19.35, 21.42, 23.35, 32.03], abs=0.25)


def test_the_folder_holds_counts_and_the_papers_table_and_is_never_overwritten(folder):
    with (folder / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({row["scheme"] for row in rows}) == 11
    assert min(int(row["symbol_errors"]) for row in rows) >= 100
    assert all(words in (folder / "report.html").read_text() for words in ("(13)", "counted twice"))
    with pytest.raises(InputError, match="never overwritten"):
        reproduce_autoencoder(folder)


def test_the_saved_networks_run_on_the_nodes_of_the_paper_rig(folder):
    with open_rig("paper") as rig:
        choice, gain_db = deploy_selector(rig, Selector.load(folder / "selector"))
        with FrameLink(rig, folder / "link") as link:
            link.aim_at(8)
            tally = link.count(min_errors=1000)
    assert (choice.index, tally.frames_lost) == (5, 0)
    assert gain_db > 15
    assert qam_symbol_error_rate(tally.esn0_db + 0.3, 2) < tally.ser < qam_symbol_error_rate(tally.esn0_db - 0.4, 2)
