"""The receiver's side of a sounding: capture, estimate and classify next to the radio."""

import math
from functools import lru_cache

import msgspec
import numpy as np
from scipy import fft
from threadpoolctl import ThreadpoolController

from calibration.measure.listener import ToneListener, unclipped_capture
from firmware_interface.errors import MeasurementError
from firmware_interface.samples import Capture
from testbed.learn.scenario.classifier import Classifier, decode_classifier
from testbed.measure.sounding.estimate import PERIOD_SAMPLES, ChannelEstimate, estimate_channel
from testbed.measure.sounding.features import sounded_names
from testbed.measure.sounding.field import ArrivingPower
from testbed.measure.sounding.tones import delay_profile, sounded_features
from testbed.rig.nodes.deploying import ModelService

FEWEST_PERIODS, MOST_PERIODS = 64, 4096
"""The range of the number of the sounding's periods that are averaged."""
WANTED_SNR_DB = 34.0
"""At this SNR after averaging, the features hardly depend on the noise."""
LOWEST_SNR_DB = 27.0
"""Below this SNR after averaging, noise would pass for taps and move the K-factor."""

_DOUBLING_DB = 3
_SPARE_DOUBLINGS = 0.1
"""A longer capture aims this far above the wanted SNR, so that it seldom falls just short."""

_thread_pools = lru_cache(maxsize=1)(ThreadpoolController)


class ClassifiedSounding(msgspec.Struct, frozen=True):
    """One sounding and its class."""

    label: str
    """The likeliest class, or "unknown"."""
    probabilities: dict[str, float]
    features: dict[str, float]
    """Delay spread, K-factor and, where the rig states `level_reference_db`, path loss. With angles, theirs too."""
    impulse_response: np.ndarray
    """256 complex taps of unit energy, 1 / bandwidth apart, with the strongest at index 128."""
    delay_profile_db: np.ndarray
    """The powers of the same taps under a Hann window, relative to the strongest."""
    snr_db: float
    """The SNR within the sounded band, before averaging."""
    cfo_hz: float
    clock_offset_ppm: float
    rx_gain_db: float
    time_s: float
    arriving: ArrivingPower | None = None
    """The power at the panel by angle and delay, if angles were measured."""


class SoundingReceiver(ModelService[Classifier], ToneListener):
    role = "rx"
    repeatable = True

    def sound(
        self,
        digest: str,
        bandwidth_hz: float,
        tx_level_db: float | None,
        foreign_lines: list[float],
        field_features: dict[str, float],
    ) -> ClassifiedSounding:
        """Capture the sounding, and classify it with the model of `digest`.

        `tx_level_db` is the level reference plus the tx gain. `field_features` are those of angles, if any.
        """
        with _thread_pools().limit(limits=1):  # on matrices this small, threads cost up to six times the work
            capture, estimate = self._estimate(foreign_lines)
        measured = sounded_features(estimate.tones, bandwidth_hz, estimate.noise_power)
        features = {name: float(value) for name, value in measured.items()} | field_features
        _, path_loss, _ = sounded_names(bandwidth_hz)
        if tx_level_db is None:
            del features[path_loss]
        else:
            features[path_loss] += tx_level_db + capture.settings.gain_db
        prediction = self._model_of(digest).predict(features)
        response, profile = fft.fftshift(fft.ifft(fft.ifftshift(estimate.tones))), delay_profile(estimate.tones)
        return ClassifiedSounding(
            label=prediction.label,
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

    def _decode(self, content: bytes) -> Classifier:
        return decode_classifier(content)

    def _estimate(self, foreign_lines: list[float]) -> tuple[Capture, ChannelEstimate]:
        """Estimate the channel from the shortest capture that averages the noise down far enough."""
        periods = FEWEST_PERIODS
        while True:
            capture = unclipped_capture(self.rx, periods * PERIOD_SAMPLES)
            estimate = estimate_channel(capture.iq, foreign_lines)
            snr_db = estimate.averaged_snr_db if estimate.fills_band else 0.0
            if snr_db >= (LOWEST_SNR_DB if periods == MOST_PERIODS else WANTED_SNR_DB):
                return capture, estimate
            if periods == MOST_PERIODS:
                raise MeasurementError(
                    f"{self.rx.name} hears the sounding too weakly, if at all: it needs an SNR of "
                    f"{LOWEST_SNR_DB - 10 * np.log10(periods):.0f} dB. Check the antennas, raise tx_gain_db, or tune "
                    "away from other transmitters."
                )
            doublings = math.ceil((WANTED_SNR_DB - snr_db) / _DOUBLING_DB + _SPARE_DOUBLINGS)
            periods = min(periods * 2**doublings, MOST_PERIODS)
