"""The receiver's side of a sounding: capture, estimate and classify next to the radio."""

import msgspec
import numpy as np
from scipy import fft

from calibration.power import fit_gain, peak_dbfs
from firmware_interface.errors import DeviceError, MeasurementError
from firmware_interface.samples import Capture
from testbed.nodes.service import Service
from testbed.scenario.classifier import UNKNOWN, Classifier
from testbed.scenario.features import delay_profile, has_late_echo, sounded_features, sounded_names
from testbed.scenario.sounding import PERIOD_SAMPLES, estimate_channel

PERIODS = (64, 512, 4096)
"""A longer capture is taken only where the one before is too noisy."""
MIN_AVERAGED_SNR_DB = 27.0
"""Below this, noise would pass for taps and move the K-factor."""

_HEADROOM_DB = 10.0
_LOWEST_PEAK_DBFS = -30.0
_CAPTURE_ATTEMPTS = 5


class Snapshot(msgspec.Struct, frozen=True):
    """One sounding and its class."""

    label: str
    """The likeliest class, or "unknown"."""
    probabilities: dict[str, float]
    features: dict[str, float]
    """Delay spread, K-factor and, where the rig states `level_reference_db`, path loss."""
    impulse_response: np.ndarray
    """(256,) complex, unit energy, one tap per 1 / bandwidth, the strongest at index 128."""
    delay_profile_db: np.ndarray
    """(256,) the same taps under a Hann window, relative to the strongest."""
    snr_db: float
    cfo_hz: float
    clock_offset_ppm: float
    rx_gain_db: float
    time_s: float


class SoundingReceiver(Service):
    role = "rx"

    def sound(
        self, model: bytes, bandwidth_hz: float, tx_level_db: float | None, room_loss_db: float | None
    ) -> Snapshot:
        """`tx_level_db` is the level reference plus the tx gain. The model comes each time, to survive restarts.

        A link that loses less than `room_loss_db`, and has no late echo, is unknown.
        """
        classifier = Classifier.from_bytes(model)
        for periods in PERIODS:
            capture = self._capture(periods * PERIOD_SAMPLES)
            estimate = estimate_channel(capture.iq)
            if estimate.fills_band and estimate.averaged_snr_db >= MIN_AVERAGED_SNR_DB:
                break
        else:
            raise MeasurementError(
                f"{self.rx.name} hears the sounding too weakly, if at all: it needs an SNR of "
                f"{MIN_AVERAGED_SNR_DB - 10 * np.log10(periods):.0f} dB. Check the antennas, raise tx_gain_db, or tune "
                "away from other transmitters."
            )
        measured = sounded_features(estimate.tones, bandwidth_hz, estimate.noise_power)
        features = {name: float(value) for name, value in measured.items()}
        path_loss = sounded_names(bandwidth_hz)[1]
        if tx_level_db is None:
            del features[path_loss]
        else:
            features[path_loss] += tx_level_db + capture.settings.gain_db
        prediction = classifier.predict(features)
        response, profile = fft.fftshift(fft.ifft(fft.ifftshift(estimate.tones))), delay_profile(estimate.tones)
        may_be_a_room = (
            room_loss_db is not None
            and features[path_loss] < room_loss_db
            and not has_late_echo(estimate.tones, bandwidth_hz)
        )
        return Snapshot(
            label=UNKNOWN if may_be_a_room else prediction.label,
            probabilities=prediction.probabilities,
            features=features,
            impulse_response=response / np.linalg.norm(response),
            delay_profile_db=10 * np.log10(np.maximum(profile / profile.max(), 1e-12)),
            snr_db=estimate.snr_db,
            cfo_hz=estimate.carrier_offset * capture.settings.sample_rate_hz,
            clock_offset_ppm=estimate.clock_offset_ppm,
            rx_gain_db=capture.settings.gain_db,
            time_s=capture.time_s,
        )

    def _capture(self, samples: int) -> Capture:
        """Whole, unclipped, and well above the converter's own noise where the gain range allows."""
        gains_db = self.rx.ranges().gain_db
        for _ in range(_CAPTURE_ATTEMPTS):
            capture = self.rx.capture(samples)
            gain_db, peak = capture.settings.gain_db, peak_dbfs(capture)
            if capture.clipped:
                fit_gain(self.rx, _HEADROOM_DB)
            elif peak < _LOWEST_PEAK_DBFS and gain_db < gains_db.high:
                self.rx.set_gain(gains_db.nearest(gain_db - peak - 2 * _HEADROOM_DB))
            elif not capture.overflowed:
                return capture
        if capture.overflowed:
            raise DeviceError(
                f"{self.rx.name} keeps losing samples: sound a narrower band, or free the host and its USB"
            )
        raise MeasurementError(f"the level at {self.rx.name} keeps jumping: tune away from other transmitters")
