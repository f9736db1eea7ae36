"""A file crosses the simulated air whole, or leaves nothing behind."""

import errno
import json
import os

import numpy as np
import pytest

import testbed
from testbed.apps.cli.commands.send import send
from testbed.apps.rebuilding import rebuild_report
from testbed.apps.send import files, rate_control, run
from testbed.apps.send.modes import list_modes
from testbed.rig.live.feed import LiveFeed
from testbed.rig.nodes.server import Node
from tests.testbed.store.reports.layout import check_layout, needs_browser

QUICK = {"pattern": "bench", "compare": False}


def bench(**keys):
    return testbed.load_rig("sim").with_keys(keys)


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Makes `a.bin` of a size in an empty working folder. Reports are left out, since drawing is slow."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "_write_report", lambda folder: folder / "report.html")

    def make(size):
        (path := tmp_path / "a.bin").write_bytes(np.random.default_rng(size).bytes(size))
        return path

    return make


def is_silent(rig):
    return not testbed.hidden_truth(rig).air.tx.lo_on


def leftovers(folder):
    return sorted(path.name for path in folder.iterdir() if path.name not in ("a.bin", "runs"))


def assert_intact(sent, source):
    assert source.with_name("b.bin").read_bytes() == source.read_bytes() and leftovers(source.parent) == ["b.bin"]
    assert sent.goodput.delivered_bytes == source.stat().st_size


@needs_browser
def test_the_beam_raises_goodput_and_the_report_says_so(file, capsys, monkeypatch):
    source, shown = file(60_000), []
    monkeypatch.setattr(LiveFeed, "show", lambda feed, **fields: shown.append(feed._snapshot.updated(**fields)))
    send(source, source.with_name("b.bin"), rig="sim", pattern="bench", tx_gain_db=-30, folder="runs/a", as_json=True)
    printed, sent = json.loads(capsys.readouterr().out), testbed.load_send("runs/a")
    assert_intact(sent, source)
    assert printed["goodput"]["air_bps"] > 1.5 * printed["without_beam"]["air_bps"] > 0
    assert 0.4 < sent.goodput.wall_bps / sent.goodput.air_bps < 5.3 / (5.3 + 4)  # the simulator's USB, at 4 MS/s
    last_round = [snapshot for snapshot in shown if snapshot.reading][-1]
    assert last_round.values == {"delivered (%)": 100} and last_round.reading.symbols.size
    report = rebuild_report(sent.folder)
    assert sent.summary() in report.read_text() and "Without the beam" in sent.summary()
    assert f"{sent.goodput.snr_db:.1f} dB with the beam, and {sent.without_beam.snr_db:.1f} dB" in sent.summary()
    check_layout(report)


@pytest.mark.parametrize("size", [0, 1, 6679])
def test_any_size_arrives_and_the_panel_is_put_back(file, size):
    source = file(size)
    with testbed.open_rig("sim") as rig:
        before = rig.panel.read_pattern()
        sent = testbed.send_file(rig, source, "b.bin", **QUICK)
        assert is_silent(rig) and np.array_equal(rig.panel.read_pattern(), before)
    assert_intact(sent, source)
    assert ("intact" if size else "empty") in sent.summary()


def test_a_last_byte_fits_beside_short_packets(file):
    source = file(list_modes(4e6, "ofdm", "bpsk", "ldpc-1/2")[0].packet_bytes(512) + 1)
    with testbed.open_rig("sim") as rig, pytest.MonkeyPatch.context() as patch:
        patch.setattr(rate_control, "MOST_PACKET_SYMBOLS", 512)
        assert_intact(testbed.send_file(rig, source, "b.bin", scheme="bpsk", code="ldpc-1/2", **QUICK), source)


def test_ofdm_crosses_a_notched_channel_between_nodes_without_a_panel(file):
    source = file(80_000)
    echo = {"static_path": [2e-3, 0], "echoes": [[1e-6, 1.8e-3, 0]]}
    with (
        testbed.open_rig(bench(**{"sim.channel": echo})) as hosted,
        Node({"tx": hosted.tx}, hosted.clock, "tcp://127.0.0.1:0") as tx,
        Node({"rx": hosted.rx}, hosted.clock, "tcp://127.0.0.1:0") as rx,
    ):
        keys = f'tx = {{ node = "{tx.address}" }}\nrx = {{ node = "{rx.address}" }}\npanel = {{ device = "none" }}'
        (rig_file := source.parent / "runs" / "rig.toml").parent.mkdir()
        rig_file.write_text(f"frequency_hz = 5.53e9\nsample_rate_hz = 4e6\n{keys}")
        with testbed.open_rig(rig_file) as rig:
            sent = testbed.send_file(rig, source, "b.bin", waveform="ofdm")
            assert is_silent(hosted)
    assert_intact(sent, source)
    assert sent.without_beam is None and sent.goodput.packets_lost <= 0.1 * sent.goodput.packets_sent
    assert sent.goodput.air_bps > 6e6


def test_a_file_crosses_a_cable_on_which_the_panel_finds_no_beam(file, caplog):
    source = file(1000)
    with testbed.open_rig(bench(**{"sim.channel": {"cable_loss_db": 60}})) as rig:
        sent = testbed.send_file(rig, source, "b.bin")
    assert_intact(sent, source)
    assert sent.without_beam is None and "without a beam" in caplog.text


def test_the_mode_follows_the_link_down_through_an_outage_and_up_again(file):
    source, gains_db = file(900_000), iter([-20, -20, -38, -38, -38, -38, -80, -80, -20])
    with testbed.open_rig("sim") as rig:

        def change_link(task, done, total):
            if (gain_db := next(gains_db, None)) is not None:
                rig.tx.set_gain(gain_db)

        sent = testbed.send_file(rig, source, "b.bin", progress=change_link, **QUICK)
    assert_intact(sent, source)
    rows = sent.results
    assert rows["mode"].iloc[0] == rows["mode"].iloc[-1] == "256qam, ldpc-5/6" and (rows["packets_found"] == 0).any()
    assert (rows["mode"].str.startswith("16qam") & (rows["packets_lost"] == 0)).any()


def test_packets_shrink_to_fit_between_bursts(file):
    source = file(200_000)
    with testbed.open_rig(bench(**{"sim.interference.bursts": [{"power_dbm": -55}]})) as rig:
        sent = testbed.send_file(rig, source, "b.bin", **QUICK)
    assert_intact(sent, source)
    assert sent.goodput.packets_lost and sent.results["packet_bytes"].median() < 2000


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"tx_gain_db": -85}, "next to no frame"), ({"tx_gain_db": -36, "scheme": "256qam"}, "too weak, with an SNR")],
)
def test_a_weak_link_is_given_up_in_time_with_its_cause(file, options, cause):
    source = file(20_000)
    with testbed.open_rig("sim") as rig:
        with pytest.raises(testbed.MeasurementError, match=cause):
            testbed.send_file(rig, source, "b.bin", patience_s=0.5, folder="runs/a", **QUICK, **options)
        assert is_silent(rig) and rig.clock.now_s() < 5
    assert not leftovers(source.parent) and cause in rebuild_report(source.parent / "runs/a").read_text()


def interrupt(source):
    raise KeyboardInterrupt


def spoil_copy(source):
    with next(source.parent.glob(".*.partial")).open("r+b") as partial:
        partial.write(bytes(100))


@pytest.mark.parametrize(
    ("mishap", "error", "text"),
    [
        (interrupt, KeyboardInterrupt, "not made"),
        (spoil_copy, testbed.MeasurementError, "SHA-256"),
        (lambda source: source.write_bytes(b"shorter"), testbed.MeasurementError, "changed while"),
        (lambda source: source.write_bytes(bytes(150_000)), testbed.MeasurementError, "changed while"),
    ],
)
def test_a_mishap_under_way_leaves_no_copy(file, mishap, error, text):
    source = file(150_000)
    with testbed.open_rig("sim") as rig:
        with pytest.raises(error, match=text) as raised:
            testbed.send_file(rig, source, "b.bin", progress=lambda _, done, __: done and mishap(source), **QUICK)
        assert is_silent(rig)
    assert not leftovers(source.parent) and "resumes" not in str(raised.value.__notes__)


def test_a_disk_that_fills_leaves_no_copy(file, monkeypatch):
    def fill_after_some(copy, start, content):
        if start > 50_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(copy, start, content)

    source, write = file(100_000), files.PartialCopy.write
    monkeypatch.setattr(files.PartialCopy, "write", fill_after_some)
    with testbed.open_rig("sim") as rig:
        with pytest.raises(OSError, match="not made"):
            testbed.send_file(rig, source, "b.bin", **QUICK)
        assert is_silent(rig)
    assert not leftovers(source.parent)


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_not_overwritten(file, monkeypatch, has_links):
    def no_link(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", no_link)
    source = file(100)
    theirs = source.with_name("c.bin")
    with testbed.open_rig("sim") as rig:
        assert_intact(testbed.send_file(rig, source, "b.bin", **QUICK), source)
        with pytest.raises(FileExistsError, match="never overwritten"):
            testbed.send_file(rig, source, theirs, progress=lambda *_: theirs.write_text("theirs"), **QUICK)
    assert theirs.read_text() == "theirs" and leftovers(source.parent) == ["b.bin", "c.bin"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"out": "a.bin"}, "never overwritten"),
        ({"out": "nowhere/b.bin"}, "not a folder"),
        ({"file": "missing"}, "does not exist"),
        ({"file": "."}, "not a regular file"),
        ({"folder": "."}, "another --folder"),
        ({"folder": "b.bin"}, "lies in the run folder"),
        ({"patience_s": float("nan")}, "patience_s"),
        ({"tx_gain_db": 5}, "gain_db"),
        ({"pattern": np.zeros((3, 3), bool)}, "shape"),
        ({"code": "turbo"}, "turbo"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(file, arguments, cause):
    source = file(10)
    with testbed.open_rig("sim") as rig, pytest.raises(testbed.InputError, match=cause):
        testbed.send_file(rig, **{"file": source, "out": "b.bin"} | arguments)
    assert list(source.parent.iterdir()) == [source]


def test_a_file_over_the_limit_is_refused(file, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 9)
    with pytest.raises(testbed.InputError, match="the limit is"):
        files.checked_size(file(10))


def test_a_file_crosses_behind_the_real_drivers(file, libiio):
    source = file(100_000)
    with testbed.open_rig("emulated") as rig:
        assert_intact(testbed.send_file(rig, source, "b.bin", **QUICK), source)
        assert not rig.tx.is_transmitting()
