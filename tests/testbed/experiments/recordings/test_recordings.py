import hashlib
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sigmf

from testbed import InputError, Modem, ReplayReceiver, load_model, replay, run_experiment
from testbed.experiments.recordings.replay import STEP_SAMPLES
from testbed.measure.frame_cycle import FrameCycle
from testbed.phy.models.decoders import DecisionTable


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    experiment = {"record": True, "grid": {"esn0_db": 10, "pattern": "stripes:8"}, "stop": {"errors": 250}}
    return run_experiment(experiment, tmp_path_factory.mktemp("run"), report=False)


@pytest.fixture
def recording(run):
    return run.folder / "recordings" / "point-000000.sigmf-meta"


def test_a_recording_is_valid_sigmf_with_gains_pattern_and_frames(run, recording):
    row, file = run.results.iloc[0], sigmf.fromfile(recording)  # checks the hash
    file.validate()
    assert len(file.get_captures()) > 1
    for capture in file.get_captures():
        assert (capture["ris:tx_gain_db"], capture["ris:pattern_hex"]) == (row.tx_gain_db, "0x" + "F0" * 32)
    frames = [note for note in file.get_annotations() if "ris:sequence" in note]
    assert len(frames) == row.frames_sent
    iq = file.read_samples(frames[-1]["core:sample_start"] - 20, frames[-1]["core:sample_count"] + 40)
    assert [frame.sequence for frame in Modem("qpsk").demodulate(iq)] == [frames[-1]["ris:sequence"]]


def test_replay_gives_the_runs_own_counts(run, recording, cli, tmp_path):
    result, row = json.loads(cli("replay", recording, "--json", "--out", "frames.csv").stdout), run.results.iloc[0]
    for column in ("symbols", "symbol_errors", "frames_sent", "frames_lost", "esn0_db"):
        assert result[column] == row[column]
    assert len(pd.read_csv(tmp_path / "frames.csv")) == row.frames_sent
    assert "never overwritten" in cli("replay", recording, "--out", "frames.csv", status=2).stderr


def test_another_decoder_gives_other_counts_and_another_size_is_refused(recording):
    swapped = replace(load_model("qpsk"), decoder=DecisionTable(np.array([[0, 1], [3, 2]], np.uint8), 1.0))
    assert replay(recording, swapped).tally.ser == pytest.approx(0.5, abs=0.01)
    with pytest.raises(InputError, match="same size"):
        replay(recording, "16qam")


@pytest.mark.parametrize(
    "name", ["raw.cf32", "raw.CS16", "cf32_le.sigmf-data", "ci16_le.sigmf-data", "ci16_be.sigmf-data"]
)
def test_other_tools_recordings_decode(tmp_path, name):
    burst, path = Modem("16qam").modulate(b"from elsewhere", 9), tmp_path / name
    rails = np.r_[np.zeros(500), burst, np.zeros(500)].astype(np.complex64).view(np.float32)
    (rails if "cf32" in name else (rails * 32768).astype(">i2" if "_be" in name else "<i2")).tofile(path)
    if is_sigmf := "sigmf" in name:
        meta = {"global": {"core:datatype": path.stem, "core:version": "1.0.0", "core:sample_rate": 2e6}}
        path.with_suffix(".sigmf-meta").write_text(json.dumps(meta | {"captures": [], "annotations": []}))
    else:
        with pytest.raises(InputError, match="sample rate"):
            replay(path, "16qam")
    frames, rate_hz = [], None if is_sigmf else 2e6
    assert replay(path, "16qam", sample_rate_hz=rate_hz, on_frame=frames.append).tally is None
    assert [(f.payload, f.sequence, f.start_sample) for f in frames] == [(b"from elsewhere", 9, 500)]
    with ReplayReceiver(path, rate_hz) as receiver:
        assert np.allclose(receiver.capture(1000).iq.view(np.float32), rails[:2000], atol=1e-4)


def test_a_frame_across_another_tools_segments_is_found(tmp_path):
    burst, path = Modem("qpsk").modulate(bytes(500)), tmp_path / "tagged.sigmf-data"
    np.r_[np.zeros(500), burst, np.zeros(500)].astype(np.complex64).tofile(path)
    meta = {"global": {"core:datatype": "cf32_le", "core:version": "1.0.0", "core:sample_rate": 4e6}, "annotations": []}
    captures = [{"core:sample_start": start} for start in (0, 2000)]
    path.with_suffix(".sigmf-meta").write_text(json.dumps(meta | {"captures": captures}))
    result = replay(path, "qpsk")
    assert (result.frames_found, result.frames_bad_crc) == (1, 0)


def test_a_long_file_streams_and_frames_across_block_edges_count_once(tmp_path):
    burst, path = Modem("qpsk").modulate(bytes(1024)), tmp_path / "long.cf32"
    starts = [STEP_SAMPLES - 4000, 2 * STEP_SAMPLES, 3 * STEP_SAMPLES + 3000, 8 * STEP_SAMPLES]
    with path.open("wb") as file:
        for start in starts:
            file.seek(8 * start)
            file.write(burst.tobytes() + bytes(800))
    frames = []
    tracemalloc.start()
    replay(path, "qpsk", sample_rate_hz=4e6, on_frame=frames.append)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [frame.start_sample for frame in frames] == starts
    assert peak_bytes < path.stat().st_size / 2


@pytest.mark.filterwarnings("ignore:Data source ends")
def test_a_cut_or_foreign_file_is_refused_by_name(recording, tmp_path):
    cut = tmp_path / recording.name
    cut.write_bytes(recording.read_bytes())
    with pytest.raises(InputError, match=r"point-000000.*sigmf-data file beside it"):
        replay(cut)
    cut.with_suffix(".sigmf-data").write_bytes(recording.with_suffix(".sigmf-data").read_bytes()[:-80_000])
    with pytest.raises(InputError, match="shorter than its metadata"):
        replay(cut)
    with pytest.raises(InputError, match=r"notes\.txt.*\.cf32"):
        replay(tmp_path / "notes.txt")


def test_a_recorded_cycle_still_means_the_messages_that_version_1_sent():
    messages = FrameCycle(seed=123456789, frames=3, payload_bytes=101).messages(Modem("16qam"))
    assert hashlib.sha256(messages.astype("<i4").tobytes()).hexdigest().startswith("21de5279ca46a18a")
