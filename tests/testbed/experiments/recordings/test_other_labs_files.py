"""Recordings in the forms that other tools save."""

import io
import json
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest
import sigmf
from scipy.io import savemat

from testbed import InputError, Modem, ReplayReceiver, replay
from testbed.experiments.recordings import opening

RATE_HZ = 4e6


def signal(*payloads):
    gap = np.zeros(300, np.complex64)
    return np.concatenate([gap, *(np.r_[Modem("qpsk").modulate(payload), gap] for payload in payloads)])


def payloads_in(path, **options):
    frames = []
    replay(path, "qpsk", on_frame=frames.append, **options)
    return [frame.payload for frame in frames if frame.crc_ok]


def metadata(frequency_hz=5.2e9, header_bytes=0, trailing_bytes=0):
    described = {"core:datatype": "cf32_le", "core:sample_rate": RATE_HZ, "core:trailing_bytes": trailing_bytes}
    capture = {"core:sample_start": 0, "core:frequency": frequency_hz, "core:header_bytes": header_bytes}
    return json.dumps({"global": described, "captures": [capture], "annotations": []}).encode()


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:].replace("sigmf", "")) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("ending", ["", ".gz", ".xz", ".zip"])
def test_each_recording_of_an_archive_keeps_its_own_metadata(tmp_path, ending, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    members = {
        "a/a.sigmf-meta": metadata(5.2e9),
        "b/b.sigmf-data": b"x" * 44 + signal(b"b1", b"b2").tobytes(),
        "a/._a.sigmf-meta": b"from macOS",
        "a/a.sigmf-data": signal(b"a1").tobytes(),
        "b/b.sigmf-meta": metadata(5.8e9, header_bytes=44),
    }
    path = write_archive(tmp_path / f"two.sigmf{ending}", members)
    for unclear in (path, path / "c"):
        with pytest.raises(InputError, match=r"recordings a, b: name one"):
            ReplayReceiver(unclear)
    for name, frequency_hz, sent in (("a", 5.2e9, [b"a1"]), ("b", 5.8e9, [b"b1", b"b2"])):
        with ReplayReceiver(path / name) as receiver:
            assert receiver.settings().frequency_hz == frequency_hz
        assert payloads_in(path / name) == sent
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("ending", ["", ".gz", ".xz", ".zip"])
def test_the_sigmf_librarys_archives_open_and_a_cut_one_is_refused(tmp_path, ending):
    recording, path = sigmf.fromarray(signal(b"one")), tmp_path / f"packed.sigmf{ending}"
    recording.sample_rate = RATE_HZ
    recording.archive(path)
    assert payloads_in(path) == [b"one"]
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(InputError, match="cannot be read as a recording"):
        ReplayReceiver(path)


def test_a_header_and_a_trailer_are_not_samples(tmp_path):
    (tmp_path / "r.sigmf-meta").write_bytes(b"\xef\xbb\xbf" + metadata(header_bytes=44, trailing_bytes=9))
    (tmp_path / "r.sigmf-data").write_bytes(b"\xff" * 44 + (iq := signal(b"one")).tobytes() + b"\xff" * 9)
    with ReplayReceiver(tmp_path / "r.sigmf-meta") as receiver:
        assert np.array_equal(receiver.capture(receiver.samples).iq, iq)


def test_saved_arrays_and_raw_files_of_any_name(tmp_path, cli):
    iq = signal(b"one", b"two")
    columns = np.round(iq.view(np.float32).reshape(-1, 2) * 2047).astype(np.int16)
    np.save(tmp_path / "pyadi.npy", np.round(iq.astype(complex) * 2047))
    np.save(tmp_path / "columns.npy", np.asfortranarray(columns))
    np.save(tmp_path / "python-integers.npy", columns.astype(np.int64))
    (tmp_path / "rx.iq").write_bytes(iq.tobytes() + b"cut")
    (np.round(iq.view(np.float32) * 127) + 128).astype(np.uint8).tofile(tmp_path / "rtl.cu8")
    for name in ("pyadi.npy", "columns.npy", "python-integers.npy", "rx.iq", "rtl.cu8"):
        assert payloads_in(tmp_path / name, sample_rate_hz=RATE_HZ) == [b"one", b"two"], name
    np.savez_compressed(tmp_path / "both.npz", rx=iq, tx=signal(b"other"), fs=RATE_HZ)
    savemat(tmp_path / "rx.mat", {"data": iq[:, None], "Fs": RATE_HZ, "note": "a"}, do_compression=True)
    assert payloads_in(tmp_path / "rx.mat") == payloads_in(tmp_path / "both.npz" / "rx") == [b"one", b"two"]
    with pytest.raises(InputError, match="signals rx, tx: name one"):
        ReplayReceiver(tmp_path / "both.npz")
    columns.tofile(tmp_path / "capture.bin")
    with pytest.raises(InputError, match="--datatype"):
        ReplayReceiver(tmp_path / "capture.bin", RATE_HZ)
    options = ("--scheme", "qpsk", "--sample-rate-hz", RATE_HZ, "--datatype", "int16")
    assert "2 frames" in cli("replay", tmp_path / "capture.bin", *options).stdout


@pytest.mark.parametrize("name", ["a.sigmf.zip", "a.npz"])
def test_a_compression_that_python_lacks_is_refused_in_words(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("a.sigmf-meta", metadata())
        archive.infolist()[0].compress_type = 9  # Deflate64, which Windows uses for large files
    with pytest.raises(InputError, match="compression method"):
        ReplayReceiver(tmp_path / name)


@pytest.mark.parametrize("name", ["a.sigmf.zip", "a.npz"])
def test_an_archive_with_a_password_is_refused_in_words(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("a.sigmf-meta", metadata())
        archive.infolist()[0].flag_bits |= 1  # marks it as encrypted
    with pytest.raises(InputError, match="password"):
        ReplayReceiver(tmp_path / name)


def test_a_numpy_header_that_lost_its_closing_brace_is_refused_in_words(tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones(16, np.complex64))
    path.write_bytes(path.read_bytes().replace(b"}", b" ", 1))
    with pytest.raises(InputError, match="cannot be read"):
        ReplayReceiver(path, RATE_HZ)


def test_nothing_is_unpickled_and_nothing_expands_past_its_limit(tmp_path, monkeypatch):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.savez(tmp_path / "objects.npz", rx=np.array([{}], object))
    for name in ("objects.npy", "objects.npz"):
        with pytest.raises(InputError, match="not of Python objects"):
            ReplayReceiver(tmp_path / name, RATE_HZ)
    monkeypatch.setattr(opening, "MAX_ARCHIVE_BYTES", 1 << 20)
    monkeypatch.setattr(opening, "MAX_ARRAY_BYTES", 1 << 20)
    zeros = np.zeros(1 << 18, np.complex64)
    np.savez_compressed(tmp_path / "large.npz", rx=zeros)
    savemat(tmp_path / "large.mat", {"rx": zeros}, do_compression=True)
    for ending in (".gz", ".zip"):
        write_archive(tmp_path / f"large.sigmf{ending}", {"a.sigmf-meta": metadata(), "a.sigmf-data": zeros.tobytes()})
    for path in tmp_path.glob("large.*"):
        with pytest.raises(InputError, match="expands to over 1 MiB"):
            ReplayReceiver(path, RATE_HZ)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_opens_or_is_refused_in_words(tmp_path):
    rng, iq = np.random.default_rng(0), signal(b"one")
    np.save(tmp_path / "a.npy", iq)
    np.savez_compressed(tmp_path / "a.npz", rx=iq)
    savemat(tmp_path / "a.mat", {"rx": iq}, do_compression=True)
    for ending in ("", ".gz", ".zip"):
        write_archive(tmp_path / f"a.sigmf{ending}", {"a.sigmf-meta": metadata(), "a.sigmf-data": iq.tobytes()})
    refused = 0
    for path in sorted(tmp_path.iterdir()):
        whole = path.read_bytes()
        for _ in range(40):
            damaged = bytearray(whole[: rng.choice([len(whole), rng.integers(1, len(whole))])])
            damaged[rng.integers(min(len(damaged), 200))] = rng.integers(256)
            path.write_bytes(damaged)
            try:
                ReplayReceiver(path, RATE_HZ).close()
            except InputError:
                refused += 1
    assert refused > 100
