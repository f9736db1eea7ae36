"""IQ as it crosses the device contract: complex64, with I and Q each at full scale 1.0."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.pluto_ranges import FULL_SCALE_CODES
from firmware_interface.settings import RadioSettings

IQ = NDArray[np.complex64]

MIN_WAVEFORM_SAMPLES = 16
MAX_WAVEFORM_SAMPLES = 1 << 22
MAX_CAPTURE_SAMPLES = 1 << 24
MIN_WAVEFORM_PEAK = 4 / FULL_SCALE_CODES  # four codes of a Pluto's converter


@dataclass(frozen=True)
class Capture:
    """Consecutive samples, all taken after the changes of pattern, gain or waveform that preceded the request."""

    iq: IQ
    clipped: bool
    """The converter reached full scale, so levels read low."""
    overflowed: bool
    """Samples may be missing inside `iq`."""
    settings: RadioSettings
    time_s: float
    """When the first sample was taken, on the rig's clock."""
    began_s: tuple[float, float] = (0.0, 0.0)
    """Only from `finish_capture`: the first sample was taken at least this long after `start_capture` was called, and
    at most this long after it returned. Unlike `time_s`, that holds on any host's clock."""
    time_error_s: float = 0.0
    """How far `time_s` may be off. A receiver that always knows it to 2 ms may leave this at 0."""

    def __post_init__(self) -> None:
        # A user's receiver is likely to give numpy's, which no record can hold.
        for name, plain in (("clipped", bool), ("overflowed", bool), ("time_s", float), ("time_error_s", float)):
            object.__setattr__(self, name, plain(getattr(self, name)))


def check_waveform(iq: ArrayLike) -> IQ:
    """Return a complex64 copy of `iq`, refusing what a converter would wrap, truncate to nothing or choke on."""
    samples = np.asarray(iq)
    if samples.ndim != 1 or samples.dtype.kind not in "fciu":
        raise InputError(f"a waveform is a 1-D array of numbers, not {samples.dtype} of shape {samples.shape}")
    if not MIN_WAVEFORM_SAMPLES <= samples.size <= MAX_WAVEFORM_SAMPLES:
        raise InputError(
            f"the waveform {f'has {samples.size} samples' if samples.size else 'is empty'}: "
            f"give {MIN_WAVEFORM_SAMPLES} to {MAX_WAVEFORM_SAMPLES} samples"
        )
    waveform = samples.astype(np.complex64)
    i_and_q = waveform.view(np.float32)
    peak = float(max(i_and_q.max(), -i_and_q.min()))
    if not np.isfinite(peak):
        raise InputError(f"the waveform holds NaN or infinity, first at sample {np.argmin(np.isfinite(waveform))}")
    if peak > 1 + 1e-6:
        raise InputError(f"the waveform peaks at {peak:g}, over full scale: scale I and Q to within ±1.0")
    if peak < MIN_WAVEFORM_PEAK:
        raise InputError(
            f"the waveform peaks at {peak:g}, so only LO leakage would be sent: scale it near 1.0 and set the "
            "power with set_gain, or call stop() for silence"
        )
    return waveform


def phasors(radians: NDArray[np.floating]) -> IQ:
    """exp(j radians) in single precision, which is ten times as fast. It is good to 1e-7 of the angle."""
    single = radians.astype(np.float32)
    return np.stack([np.cos(single), np.sin(single)], axis=-1).view(np.complex64)[..., 0]
