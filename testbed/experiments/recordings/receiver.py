"""A recording behind the receiver's contract, read a block at a time however large the file."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np

from firmware_interface.contract import Receiver
from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_number
from firmware_interface.samples import Capture
from firmware_interface.settings import Backend, DeviceInfo, RadioRanges, RadioSettings, Range
from testbed.experiments.recordings import extension
from testbed.experiments.recordings.opening import DAMAGED_RECORDING_ERRORS, open_recording


@dataclass(frozen=True)
class Segment:
    """Consecutive samples: one entry of SigMF's `captures`."""

    start: int
    stop: int
    frequency_hz: float
    fields: extension.CaptureFields


class ReplayReceiver(Receiver):
    """A receiver that plays a recording back.

    `capture` returns the next samples, scaled to full scale 1.0. Gain and tuning are those recorded.

    `path` is a SigMF recording or archive, a `.npy`, `.npz` or `.mat` file, or raw samples. Of a file that holds
    several, name one as `FILE/NAME`. `sample_rate_hz` is needed if the file does not state it. `datatype`, such as
    "complex64" or "int16", is for a raw file whose name does not tell it.
    """

    largest_sample = math.inf  # another program's floats may have any scale

    def __init__(self, path: str | Path, sample_rate_hz: float | None = None, datatype: str | None = None) -> None:
        super().__init__(f"recording {path}")
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(open_recording(Path(path), datatype))
                self.fields = msgspec.convert(self._file.described, extension.GlobalFields)
                self.segments = self._read_segments()
                self._check_version(path)
            except InputError:
                raise
            except DAMAGED_RECORDING_ERRORS as error:
                cause = f"its metadata lacks {error}" if isinstance(error, KeyError) else error
                raise InputError(f"{path} cannot be read as a recording: {cause}") from None
            stated_hz = plain_number(sample_rate_hz)
            rate_hz = self._file.described.get("core:sample_rate") if stated_hz is None else stated_hz
            if not (isinstance(rate_hz, int | float) and 0 < rate_hz < math.inf):
                raise InputError(f"{path} needs a sample rate, and has {rate_hz}: give it (--sample-rate-hz)")
            self._sample_rate_hz, self._opened = rate_hz, stack.pop_all()
        self.position = 0
        """The next sample to be read. Set it to seek."""

    @property
    def samples(self) -> int:
        return self._file.samples

    def info(self) -> DeviceInfo:
        hardware = self._file.described.get("core:hw", "")
        backend: Backend = next((name for name in get_args(Backend) if f"({name})" in hardware), "hardware")
        return DeviceInfo(f"recording of {hardware or 'an unnamed receiver'}", "", backend)

    def settings(self) -> RadioSettings:
        segment = self._segment()
        return RadioSettings(segment.frequency_hz, self._sample_rate_hz, segment.fields.rx_gain_db)

    def ranges(self) -> RadioRanges:
        return RadioRanges(*(Range(value, value) for value in msgspec.structs.astuple(self.settings())))

    def _capture(self, samples: int) -> Capture:
        if self.position + samples > self.samples:
            raise InputError(f"{self.name} has {self.samples - self.position} samples left, not {samples}")
        segment, settings, start = self._segment(), self.settings(), int(self.position)
        iq = self._file.read(start, samples)
        if not np.isfinite(iq).all():
            raise InputError(f"{self.name} holds NaN or infinity after sample {start}: is its datatype right?")
        self.position = start + samples
        time_s = segment.fields.time_s + (start - segment.start) / self._sample_rate_hz
        return Capture(iq, segment.fields.clipped, self.position > segment.stop, settings, time_s)

    def _segment(self) -> Segment:
        index = int(np.searchsorted(self._starts, self.position, "right")) - 1
        return self.segments[max(index, 0)]

    def _check_version(self, path: str | Path) -> None:
        known = [version.split(".")[0] for version in (extension.VERSION, extension.VERSION_WITH_PARTS)]
        for used in self._file.described.get("core:extensions", ()):
            if used.get("name") == extension.NAME and used["version"].split(".")[0] not in known:
                raise InputError(f"{path} has format version {used['version']}: upgrade ris-testbed to read it")

    def _read_segments(self) -> list[Segment]:
        first = self._file.described.get("core:offset", 0)
        captures = self._file.captures or [{"core:sample_start": first}]
        self._starts = np.array([capture["core:sample_start"] - first for capture in captures])
        ends = (note["core:sample_start"] + note.get("core:sample_count", 0) for note in self._file.annotations)
        if self._starts[-1] >= self.samples or max(ends, default=0) > first + self.samples:
            raise ValueError("its data is shorter than its metadata says; copy it again")
        stops = [*self._starts[1:], self.samples]
        return [
            Segment(
                int(start),
                int(stop),
                capture.get("core:frequency", 0.0),
                msgspec.convert(capture, extension.CaptureFields),
            )
            for start, stop, capture in zip(self._starts, stops, captures, strict=True)
        ]

    def _set_gain(self, gain_db: float) -> None:
        """The ranges admit only the recorded value."""

    _set_frequency = _set_sample_rate = _set_gain  # type: ignore[assignment]

    def _close(self) -> None:
        self._opened.close()
