"""Records the captures of one point of an experiment."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import sigmf

from testbed.experiments.recordings import extension
from testbed.measure.frame_cycle import FrameCycle
from testbed.measure.frame_services import Reception
from testbed.phy.modem import Modem
from testbed.phy.modem.coding import code_name
from testbed.phy.modem.waveforms import waveform_name
from testbed.phy.parts import DEFAULT_WAVEFORM, NO_CODE
from testbed.rig import Rig
from testbed.store.folders import open_atomically, write_atomically


@contextmanager
def record_point(stem: Path, rig: Rig, modem: Modem, scheme: str, pattern_hex: str) -> Iterator["Recorder"]:
    """Streams to disk. The recording appears, whole, only if the `with` block ends well.

    `pattern_hex` is empty without a panel.
    """
    stem.parent.mkdir(exist_ok=True)
    with open_atomically(stem.with_suffix(".sigmf-data")) as file:
        recorder = Recorder(file, rig, modem, scheme, pattern_hex)
        yield recorder
    metadata = recorder.metadata().dumps(pretty=False)  # its own indenting is ten times as slow
    write_atomically(stem.with_suffix(".sigmf-meta"), msgspec.json.format(metadata.encode()))


class Recorder:
    def __init__(self, file: BinaryIO, rig: Rig, modem: Modem, scheme: str, pattern_hex: str) -> None:
        self._file, self._modem = file, modem
        self._tx_gain_db, self._pattern_hex = rig.tx.settings().gain_db, pattern_hex
        receiver, model = rig.rx.info(), modem.model
        names = {"waveform": waveform_name(modem.waveform), "code": code_name(modem.code)}
        parts = {key: name for key, name in names.items() if name not in (DEFAULT_WAVEFORM, NO_CODE)}
        if parts:
            parts["air_format"] = modem.air_format
        version = extension.VERSION_WITH_PARTS if parts else extension.VERSION
        self._global = {
            "core:datatype": "cf32_le",
            "core:sample_rate": modem.sample_rate_hz,
            "core:recorder": "ris-testbed",
            "core:hw": f"{receiver.model}, serial {receiver.serial} ({receiver.backend})",
            "core:extensions": [{"name": extension.NAME, "version": version, "optional": True}],
            **msgspec.to_builtins(extension.GlobalFields(scheme, model.digest, model.bits, model.uses, **parts)),
        }
        self._captures: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []
        self._samples = 0
        self._hash = hashlib.sha512()

    def add(self, cycle: FrameCycle, reception: Reception) -> None:
        """Each capture is a segment of its own, since time passes between them."""
        capture = reception.capture
        assert capture is not None
        fields = extension.CaptureFields(
            self._tx_gain_db, capture.settings.gain_db, self._pattern_hex, capture.time_s, capture.clipped, cycle
        )
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        place = {"core:sample_start": self._samples, "core:frequency": capture.settings.frequency_hz}
        self._captures.append({**place, "core:datetime": now, **msgspec.to_builtins(fields)})
        gains = f"tx {self._tx_gain_db:g} dB, rx {capture.settings.gain_db:g} dB"
        self._annotate(
            0,
            len(capture.iq),
            gains,
            {"core:comment": f"pattern {self._pattern_hex}" if self._pattern_hex else "no panel"},
        )
        for mark in sorted(reception.frames, key=lambda mark: mark.start_sample):
            frame = msgspec.to_builtins(extension.FrameFields(mark.sequence, round(mark.snr_db, 2), mark.crc_ok))
            samples = self._modem.burst_samples(cycle.payload_bytes)
            self._annotate(mark.start_sample, samples, f"frame {mark.sequence}", frame)
        data = capture.iq.astype("<c8", copy=False).data
        self._file.write(data)
        self._hash.update(data)
        self._samples += len(capture.iq)

    def metadata(self) -> sigmf.SigMFFile:
        described = self._global | {"core:sha512": self._hash.hexdigest()}
        return sigmf.SigMFFile({"global": described, "captures": self._captures, "annotations": self._annotations})

    def _annotate(self, start: int, samples: int, label: str, fields: dict[str, Any]) -> None:
        span = {"core:sample_start": self._samples + start, "core:sample_count": samples}
        self._annotations.append({**span, "core:label": label, **fields})
