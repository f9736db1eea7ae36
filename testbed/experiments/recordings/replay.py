"""Decodes a recording again, with the model that made it or another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from firmware_interface.errors import InputError
from testbed.experiments.recordings.receiver import ReplayReceiver, Segment
from testbed.measure.tally import Tally
from testbed.phy.codes import CODE_NAMES, Code
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.standard import STANDARD_BITS
from testbed.phy.modem import Frame, Modem, Waveform
from testbed.phy.modem.waveforms import BUILT_IN
from testbed.phy.parts import DEFAULT_WAVEFORM, NO_CODE, split_settings
from testbed.store.folders import open_atomically
from testbed.store.progress import Progress, no_progress
from testbed.store.run_record import INPUTS_FOLDER
from testbed.store.tables import csv_text

STEP_SAMPLES = 1 << 22
SAME_FRAME_SAMPLES = 64
"""Frames that start this close together are one frame, found in each of two overlapping blocks."""
_BURST_MARGIN = 1.01
"""Another clock may stretch a burst a little."""


@dataclass(frozen=True)
class Replay:
    samples: int
    frames_found: int
    frames_bad_crc: int
    tally: Tally | None
    """Errors and lost frames. Only an experiment's recording says what was sent."""


def replay(
    recording: str | Path,
    scheme: str | Path | LinkModel | None = None,
    *,
    waveform: str | Waveform | None = None,
    code: str | Code | None = None,
    sample_rate_hz: float | None = None,
    datatype: str | None = None,
    on_frame: Callable[[Frame], None] = lambda frame: None,
    progress: Progress = no_progress,
) -> Replay:
    """Decode every frame of a recording, in memory that does not grow with the file.

    Each frame's `start_sample` counts from the start of the recording.

    `scheme`, `waveform` and `code` default to what an experiment's recording was sent with. `recording`,
    `sample_rate_hz` and `datatype` are as for `ReplayReceiver`.
    """
    with ReplayReceiver(recording, sample_rate_hz, datatype) as receiver:
        modem = _modem(receiver, recording, _model(receiver, Path(recording), scheme), waveform, code)
        found = bad = 0
        tally: Tally | None = None
        for segment in _stretches(receiver):
            frames = _frames(receiver, segment, modem, progress)
            if cycle := segment.fields.train:
                counted = cycle.collect(modem, list(frames))
                tally = (tally or Tally()) + cycle.tally(modem, counted, segment.fields.clipped)
                frames = iter(sorted(filter(None, counted), key=lambda frame: frame.start_sample))
            for frame in frames:
                found, bad = found + 1, bad + (not frame.crc_ok)
                on_frame(structs.replace(frame, start_sample=segment.start + frame.start_sample))
        return Replay(receiver.samples, found, bad, tally)


@contextmanager
def frames_table(path: Path | None) -> Iterator[Callable[[Frame], None]]:
    """An `on_frame` that writes a row per frame to a new CSV file, or nowhere. A failed replay leaves no file."""
    if path is None:
        yield lambda frame: None
        return
    if path.exists():
        raise InputError(f"{path} already exists and is never overwritten: choose another --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomically(path) as file:

        def write(frame: Frame) -> None:
            measured = round(frame.snr_db, 2), round(frame.cfo_hz, 1)
            row = frame.start_sample, frame.sequence, int(frame.crc_ok), *measured, f"0x{frame.payload.hex()}"
            file.write(csv_text([row]).encode())

        file.write(csv_text([("start_sample", "sequence", "crc_ok", "snr_db", "cfo_hz", "payload_hex")]).encode())
        yield write


def _modem(
    receiver: ReplayReceiver,
    path: str | Path,
    model: LinkModel,
    waveform: str | Waveform | None,
    code: str | Code | None,
) -> Modem:
    recorded, rate_hz = receiver.fields, receiver.settings().sample_rate_hz
    sent = {"waveform": recorded.waveform or DEFAULT_WAVEFORM, "code": recorded.code or NO_CODE}
    for key, given, ours in (("waveform", waveform, BUILT_IN), ("code", code, (NO_CODE, *CODE_NAMES))):
        if given is None and split_settings(sent[key])[0] not in ours:  # a data file never makes code run
            raise InputError(
                f"{path} was sent with the {key} {sent[key][:80]}, which is not built in: name its class with --{key} "
                "FILE.py:Name. A run folder's experiment.toml names the copy that it kept"
            )
    modem = Modem(model, rate_hz, waveform=waveform or sent["waveform"], code=code or sent["code"])
    # Another waveform or code would find nothing, and the count would then call every frame lost.
    if recorded.bits is not None and modem.air_format != (recorded.air_format or Modem(model).air_format):
        raise InputError(
            f"{path} was sent with waveform {sent['waveform']} and code {sent['code']}, which those given do not "
            "receive: give the same, or a subclass that changes only the receiver"
        )
    return modem


def _model(receiver: ReplayReceiver, path: Path, scheme: str | Path | LinkModel | None) -> LinkModel:
    recorded = receiver.fields
    if scheme is None and recorded.scheme is not None:
        in_run_folder = path.resolve().parent.parent / INPUTS_FOLDER / recorded.scheme
        scheme = (
            recorded.scheme if recorded.scheme in STANDARD_BITS else in_run_folder if in_run_folder.is_dir() else None
        )
    if scheme is None:
        raise InputError(f"{path} does not come with its model: name the scheme or model folder (--scheme)")
    model = load_model(scheme)
    if recorded.bits is not None and (model.bits, model.uses) != (recorded.bits, recorded.uses):
        raise InputError(
            f"{path} was sent with {recorded.bits} bits in {recorded.uses} uses, and {model.name} decodes "
            f"{model.bits} bits in {model.uses}: give a model of the same size"
        )
    return model


def _stretches(receiver: ReplayReceiver) -> list[Segment]:
    """Other tools also start a segment in mid-stream, to note a time or a gain, and a frame may lie across it."""
    if any(segment.fields.train for segment in receiver.segments):
        return receiver.segments
    return [replace(receiver.segments[0], stop=receiver.samples)]


def _frames(receiver: ReplayReceiver, segment: Segment, modem: Modem, progress: Progress) -> Iterator[Frame]:
    """Blocks overlap by the longest possible burst, so each burst is whole in one of them."""
    block_samples = STEP_SAMPLES + round(_BURST_MARGIN * modem.burst_samples(modem.max_payload_bytes))
    last_start = -STEP_SAMPLES
    for offset in range(0, segment.stop - segment.start, STEP_SAMPLES):
        receiver.position = segment.start + offset
        for frame in modem.demodulate(receiver.capture(min(block_samples, segment.stop - receiver.position)).iq):
            if offset + frame.start_sample > last_start + SAME_FRAME_SAMPLES:
                last_start = offset + frame.start_sample
                yield structs.replace(frame, start_sample=last_start)
        progress("Decoding samples", receiver.position, receiver.samples)
        if receiver.position == segment.stop:
            return
