"""The hidden truth of any radio by its name. What a named radio's table leaves out is drawn from the seed and name."""

from typing import Any, Literal

import numpy as np
from msgspec.structs import asdict

from sim.settings import NEUTRAL_VALUES, SimReceiver, SimSettings, SimTransmitter
from sim.streams import random_stream

CLOCK_WITHIN_PPM = 12.0
"""Any two radios then differ by less than one Pluto's tolerance, as tx and rx do."""
DRIFT_WITHIN_PPM_PER_HOUR = 0.2
CONVERTER_LO_WITHIN_PPM = 1.0
IQ_GAIN_WITHIN_DB, IQ_PHASE_WITHIN_DEG = 0.06, 0.4


def transmitter_truth(settings: SimSettings, name: str) -> SimTransmitter:
    """With the impairments that are switched off at their ideal values; likewise `receiver_truth`."""
    if name == "tx":
        return settings.without().tx
    return SimTransmitter(**_named_keys(settings, "tx", name, "lo_leakage", SimTransmitter().lo_leakage))


def receiver_truth(settings: SimSettings, name: str) -> SimReceiver:
    if name == "rx":
        return settings.without().rx
    return SimReceiver(**_named_keys(settings, "rx", name, "dc_offset", SimReceiver().dc_offset))


def _named_keys(
    settings: SimSettings, like: Literal["tx", "rx"], name: str, offset_key: str, typical_offset: tuple[float, float]
) -> dict[str, Any]:
    rng = random_stream(f"faults of {name}", settings.seed)
    limits = {
        "clock_ppm": CLOCK_WITHIN_PPM,
        "drift_ppm_per_hour": DRIFT_WITHIN_PPM_PER_HOUR,
        "iq_gain_db": IQ_GAIN_WITHIN_DB,
        "iq_phase_deg": IQ_PHASE_WITHIN_DEG,
        "converter_lo_ppm": CONVERTER_LO_WITHIN_PPM,
    }
    keys: dict[str, Any] = {key: rng.uniform(-limit, limit) for key, limit in limits.items()}
    offset = complex(complex(*typical_offset) * np.exp(2j * np.pi * rng.random()))
    keys[offset_key] = (offset.real, offset.imag)

    table = (settings.transmitters if like == "tx" else settings.receivers).get(name)
    if table is not None:
        keys |= {key: value for key, value in asdict(table).items() if value is not None}
    for impairment in (*settings.switched_off, *settings.switched_off_in_named_radios):
        keys |= NEUTRAL_VALUES[impairment].get(like, {})
    return keys
