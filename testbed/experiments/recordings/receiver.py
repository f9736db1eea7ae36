"""A recording behind the receiver's contract, read a block at a time however large the file."""

import math
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import sigmf
from sigmf.error import SigMFError

from firmware_interface.contract import Receiver
from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_number
from firmware_interface.samples import Capture
from firmware_interface.settings import Backend, DeviceInfo, RadioRanges, RadioSettings, Range
from testbed.experiments.recordings import extension

RAW_DATATYPES = {
    **dict.fromkeys((".cf32", ".fc32", ".cfile"), "cf32_le"),
    **dict.fromkeys((".ci16", ".cs16", ".sc16"), "ci16_le"),
}


@dataclass(frozen=True)
class Segment:
    """Consecutive samples: one entry of SigMF's `captures`."""

    start: int
    stop: int
    frequency_hz: float
    fields: extension.CaptureFields


class ReplayReceiver(Receiver):
    """`capture` returns the next samples, scaled to full scale 1.0. Gain and tuning are those recorded.

    `path` is a SigMF recording or archive, or a raw file (see `RAW_DATATYPES`), which needs `sample_rate_hz`.
    """

    largest_sample = math.inf  # another program's floats may have any scale

    def __init__(self, path: str | Path, sample_rate_hz: float | None = None) -> None:
        super().__init__(f"recording {path}")
        try:
            self._file = _open(Path(path))
            described = self._file.get_global_info()
            self.fields = msgspec.convert(described, extension.GlobalFields)
            self.segments = self._read_segments()
        except (SigMFError, ValueError, KeyError, TypeError, AttributeError, OSError, tarfile.TarError) as error:
            raise InputError(f"{path} cannot be read as a recording: {error}") from None
        for used in described.get("core:extensions", ()):
            if used.get("name") == extension.NAME and used["version"].split(".")[0] != extension.VERSION.split(".")[0]:
                raise InputError(f"{path} has format version {used['version']}: upgrade ris-testbed to read it")
        stated_hz = plain_number(sample_rate_hz)
        self._sample_rate_hz = described.get("core:sample_rate") if stated_hz is None else stated_hz
        if not (isinstance(self._sample_rate_hz, int | float) and 0 < self._sample_rate_hz < math.inf):
            raise InputError(f"{path} needs a sample rate, and has {self._sample_rate_hz}: give it (--sample-rate-hz)")
        self.position = 0
        """The next sample to be read. Set it to seek."""

    @property
    def samples(self) -> int:
        return int(self._file.sample_count)

    def info(self) -> DeviceInfo:
        hardware = self._file.get_global_field("core:hw", "")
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
        iq = self._file.read_samples(start, samples)
        if not np.isfinite(iq).all():
            raise InputError(f"{self.name} holds NaN or infinity after sample {start}: is its datatype right?")
        self.position = start + samples
        time_s = segment.fields.time_s + (start - segment.start) / self._sample_rate_hz
        return Capture(iq, segment.fields.clipped, self.position > segment.stop, settings, time_s)

    def _segment(self) -> Segment:
        index = int(np.searchsorted(self._starts, self.position, "right")) - 1
        return self.segments[max(index, 0)]

    def _read_segments(self) -> list[Segment]:
        if not (self._file.is_complex_data and self._file.num_channels == 1 and self.samples):
            raise ValueError("it needs complex samples on one channel, and its .sigmf-data file beside it")
        captures = self._file.get_captures() or [{"core:sample_start": self._file.offset}]
        if any(capture.get("core:header_bytes") for capture in captures[1:]):
            raise ValueError("it has headers between its segments; convert it to a conforming dataset")
        self._starts = np.array([capture["core:sample_start"] - self._file.offset for capture in captures])
        ends = (note["core:sample_start"] + note.get("core:sample_count", 0) for note in self._file.get_annotations())
        if self._starts[-1] >= self.samples or max(ends, default=0) > self._file.offset + self.samples:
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
        """The library opens the file for each read."""


def _open(path: Path) -> sigmf.SigMFFile:
    if datatype := RAW_DATATYPES.get(path.suffix.lower()):
        return sigmf.SigMFFile(global_info={"core:datatype": datatype}, data_file=path, skip_checksum=True)
    if not path.suffix.startswith(".sigmf") and not path.with_name(f"{path.name}.sigmf-meta").exists():
        raise ValueError(f"give a SigMF recording, or a raw file named {', '.join(RAW_DATATYPES)}")
    # Hashing would read a large file twice; a cut file is noticed by its length.
    return sigmf.fromfile(path, skip_checksum=True)
