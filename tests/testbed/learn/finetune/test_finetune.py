import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from firmware_interface.errors import DeviceError, InputError, MeasurementError
from testbed.apps.cli.app import app
from testbed.learn.finetune import (
    Finetuning,
    finetune_model,
    load_finetuning,
    save_finetuning,
    session,
    write_finetune_report,
)
from testbed.learn.finetune.learner import Learner
from testbed.learn.finetune.link_gains import LinkGains
from testbed.learn.finetune.result import Contender, FinetuneSettings
from testbed.learn.finetune.run import finetune_into_folder
from testbed.measure import FrameLink
from testbed.measure.tally import Tally
from testbed.phy.models import load_model
from testbed.rig import load_rig, open_rig

SETTINGS = load_rig(Path(__file__).parents[4] / "docs/examples/compressing-amplifier.toml")
WEAK = SETTINGS.with_keys({"sim.channel.cable_loss_db": 67})


def is_silent(rig):
    return not FrameLink(rig, "qpsk").modem.demodulate(rig.rx.capture(1 << 17).iq)


def test_training_the_encoder_beats_retraining_the_decoder_alone(tmp_path):
    with open_rig(WEAK) as rig:
        found_db = rig.tx.settings().gain_db
        result = finetune_model(rig, "16qam", rounds=24, tx_gain_db=-11)
        assert rig.tx.settings().gain_db == found_db
        rig.tx.set_gain(-11)
        assert is_silent(rig)
    start, retrained, learned = (result.contenders[role].tally for role in ("start", "start_retrained", "learned"))
    assert learned.ser_interval[1] < retrained.ser_interval[0] and retrained.ser_interval[1] < start.ser_interval[0]
    assert result.improved and not result.interrupted
    assert "simulated" in write_finetune_report(save_finetuning(result, tmp_path)).read_text()
    saved = load_model(tmp_path)
    assert saved.digest == result.contenders["learned"].model.digest and "decoder.centres" in saved.weights
    assert saved.record["tx_gain_db"] == result.winner.tx_gain_db == -11
    loaded = load_finetuning(tmp_path)
    assert (loaded.summary(), loaded.history, loaded.settings) == (result.summary(), result.history, result.settings)
    np.testing.assert_array_equal(loaded.winner.received, result.winner.received)
    loaded.contenders["start"].tally = loaded.winner.tally  # as if intervals had widened since it was saved
    assert loaded.model.digest == saved.digest
    assert pd.read_csv(tmp_path / "results.csv", index_col="link").symbol_errors.learned == learned.symbol_errors


def test_under_a_code_the_link_is_turned_down_to_the_threshold_and_gains_information(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_CODED_JUDGING_SYMBOLS", 250_000)
    with open_rig(SETTINGS) as rig:
        result = finetune_model(rig, "64qam", rounds=12, baselines=False, waveform="ofdm", code="ldpc-1/2")
    start, learned = result.contenders["start"], result.contenders["learned"]
    assert start.tx_gain_db == learned.tx_gain_db < -24 and 0.02 < start.tally.per < 0.9
    assert result.winner is learned and learned.tally.per < start.tally.per
    assert result.model.record.items() >= {("code", "ldpc-1/2"), ("waveform", "ofdm")}
    page = write_finetune_report(save_finetuning(result, tmp_path)).read_text()
    assert "bits of information" in page
    assert "sweep tx_gain_db upwards" in page and "with tx_gain_db =" not in page  # that gain loses packets
    assert load_finetuning(tmp_path).summary() == result.summary()
    assert "tx_gain_db" not in result.summary() and result.summary()["training_tx_gain_db"] == learned.tx_gain_db


def test_a_fixed_gain_far_above_the_threshold_of_the_code_keeps_the_start():
    with open_rig(SETTINGS) as rig:
        result = finetune_model(rig, "16qam", tx_gain_db=-16, code="ldpc-1/2")
    assert not result.improved and "far more information than ldpc-1/2 needs" in result.verdict


@pytest.mark.parametrize(("information", "bad_crc", "kept"), [(1.001, 5, "qpsk"), (1.2, 5, "16qam"), (1.2, 60, "qpsk")])
def test_under_a_code_the_information_decides_unless_more_packets_are_lost(information, bad_crc, kept):
    def contender(name, information, bad_crc):
        tally = Tally(frames_sent=100, frames_bad_crc=bad_crc, symbols=10**5)
        frames = list(information + np.linspace(-0.1, 0.1, 100))
        return Contender(name, load_model(name), -20.0, 30.0, tally=tally, frame_information=frames)

    links = {"start": contender("qpsk", 1.0, 5), "learned": contender("16qam", information, bad_crc)}
    assert Finetuning(links, {}).model.name == kept


@pytest.mark.parametrize("tasks", [["Finding"], ["Training", "Judging"]], ids=" and ".join)
def test_ctrl_c_leaves_a_usable_model_and_a_silent_transmitter(tasks, tmp_path):
    waiting = list(tasks)

    def interrupt(task, done, total):
        if waiting and task.startswith(waiting[0]):
            waiting.pop(0)
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell may be ignoring it
    try:
        with open_rig(WEAK) as rig:
            result = finetune_model(rig, "16qam", rounds=8, tx_gain_db=-10, progress=interrupt)
            rig.tx.set_gain(-10)
            assert is_silent(rig)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.interrupted and not waiting
    assert result.improved == ("Training" in tasks)
    assert "Interrupted" in write_finetune_report(save_finetuning(result, tmp_path)).read_text()
    assert (load_model(tmp_path).digest == load_model("16qam").digest) != result.improved


def test_a_failure_leaves_what_was_learned_or_else_no_folder(tmp_path):
    def unplug(task, done, total):
        if task.startswith("Retraining"):
            raise DeviceError("unplugged")

    with pytest.raises(InputError, match="max_tx_gain_db"):
        finetune_into_folder(tmp_path / "m", WEAK, FinetuneSettings(tx_gain_db=0), model="16qam")
    assert not (tmp_path / "m").exists()
    with pytest.raises(DeviceError, match=r"(?s)unplugged.*saved in .*learned"):
        finetune_into_folder(
            tmp_path / "m", WEAK, FinetuneSettings(rounds=1, tx_gain_db=-10), model="16qam", progress=unplug
        )
    assert load_model(tmp_path / "m").digest == load_model("16qam").digest
    assert load_model(tmp_path / "m/links/learned").record["encoder_rounds"] == 1


def test_the_command_keeps_a_start_that_makes_no_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = json.loads(CliRunner().invoke(app, "finetune --model qpsk --pattern bench --out m --json").stdout)
    assert not result["improved"] and "nothing to learn from" in result["verdict"]
    assert load_model(tmp_path / "m").digest == load_model("qpsk").digest


@pytest.mark.parametrize(("errors", "kept"), [(1100, "qpsk"), (950, "qpsk"), (700, "bpsk")])
def test_only_a_clearly_better_model_replaces_the_start(errors, kept):
    def contender(name, errors):
        tally = Tally(frames_sent=1000, symbols=10**6, symbol_errors=errors, squared_symbol_errors=errors)
        return Contender(name, load_model(name), -20.0, 30.0, tally=tally)

    links = {"start": contender("qpsk", 1000), "learned": contender("bpsk", errors), "qam": contender("16qam", 1)}
    assert Finetuning(links, {}).model.name == kept


@pytest.mark.parametrize(("best_db", "found_db"), [(-13.25, -13.25), (-22.5, -22.5), (-3, -10)])
def test_the_best_gain_is_found_within_the_rigs_limit(best_db, found_db):
    def error_rate():
        return min(1, 1e-3 * 10 ** ((rig.tx.settings().gain_db - best_db) ** 2 / 20))

    with open_rig(SETTINGS) as rig:
        rates = LinkGains(rig, FrameLink(rig, "qpsk"), None).tune(error_rate, (2, 1, 0.5, 0.25))
        assert rig.tx.settings().gain_db == found_db and max(rates) <= -10


def test_no_bits_are_refused_and_not_taken_for_the_default(tmp_path):
    with pytest.raises(InputError, match="bits"):
        finetune_into_folder(tmp_path / "m", SETTINGS, FinetuneSettings(), bits=0)


def test_a_dead_link_and_bad_arguments_are_named():
    with open_rig(SETTINGS.with_keys({"sim.channel.cable_loss_db": 150})) as rig:
        found = rig.tx.settings(), rig.rx.settings()
        with pytest.raises(MeasurementError, match="no frame came through at tx gains up to -10 dB"):
            finetune_model(rig, "64qam")
        assert (rig.tx.settings(), rig.rx.settings()) == found
        with pytest.raises(InputError, match="rounds"):
            finetune_model(rig, "64qam", rounds=0)
        with pytest.raises(InputError, match="max_tx_gain_db"):
            finetune_model(rig, "64qam", tx_gain_db=0)
        learner = Learner(rig, load_model("64qam"), 0)
        lost = learner.round(1, with_encoder=True)
        assert lost.symbol_errors == lost.symbols


def test_it_learns_on_the_emulated_rig(libiio):
    emulated = SETTINGS.with_keys({f"{role}.device": "emulated" for role in ("tx", "rx", "panel")})
    with open_rig(emulated) as rig:
        rig.tx.set_gain(-13)
        learner = Learner(rig, load_model("64qam"), 0)
        errors = [learner.round(1, with_encoder=number > 3).symbol_errors for number in range(8)]
        model = learner.compile("tuned", {})
    assert errors[-1] < errors[0] / 2
    assert not np.allclose(np.sort(abs(model.points[:, 0])), np.sort(abs(load_model("64qam").points[:, 0])), atol=1e-3)
