"""Labelled tables of TR 38.901 links."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.settings import Range
from sim.tr38901 import DISTANCE_M, SCENARIOS, Links, draw_links
from testbed.measure.sounding.features import Floats, path_features
from testbed.measure.sounding.tones import frequency_response, sounded_features
from testbed.store.progress import Progress, no_progress

MAX_LINKS = 5_000_000
BANDWIDTH_HZ = Range(0.1e6, 40e6)
"""The bandwidths that can be sounded. Below them, every echo falls in one tap. Above them, urban echoes would
outlast the sounding's period."""

_BATCH_LINKS = 250  # small enough for the rays to stay in the processor's cache


def generate_scenarios(
    links: int = 2000,
    frequency_hz: float = 3.5e9,
    seed: int = 0,
    bandwidth_hz: float | None = None,
    distance_m: tuple[float, float] = (DISTANCE_M.low, DISTANCE_M.high),
    progress: Progress = no_progress,
) -> dict[str, NDArray[Any]]:
    """Draw a labelled table of 3GPP TR 38.901 links, for training a scenario classifier.

    It returns the columns for `links` independent links, shuffled and shared equally among the four scenarios.

    Each is (links,): the seven path features, or with `bandwidth_hz` the three that one antenna sees and
    `frequency_hz`; then `distance_m` (uniform over the given range) and `label`. Names carry the units.
    """
    check_whole_number("links", links, 1, MAX_LINKS)
    check_whole_number("seed", seed, 0, 2**128)
    if not DISTANCE_M.low <= distance_m[0] <= distance_m[1] <= DISTANCE_M.high:
        raise InputError(
            f"distances from {distance_m[0]:g} to {distance_m[1]:g} m are not a rising range within the "
            f"generator's {DISTANCE_M.low:g} to {DISTANCE_M.high:g} m"
        )
    if bandwidth_hz is not None:
        BANDWIDTH_HZ.check(bandwidth_hz, "bandwidth_hz")
    rng = np.random.default_rng(seed)
    classes = rng.permutation(links) % len(SCENARIOS)
    distances_m = rng.uniform(*distance_m, links)
    columns: dict[str, NDArray[Any]] = {}
    done = 0
    for index, scenario in enumerate(SCENARIOS):
        rows = np.flatnonzero(classes == index)
        for start in range(0, len(rows), _BATCH_LINKS):
            batch = rows[start : start + _BATCH_LINKS]
            drawn = draw_links(scenario, frequency_hz, len(batch), rng, distances_m[batch])
            for name, values in _features(drawn, bandwidth_hz).items():
                if name not in columns:
                    columns[name] = np.empty(links)
                columns[name][batch] = values
            done += len(batch)
            progress("Generating links", done, links)
    if bandwidth_hz is not None:
        columns["frequency_hz"] = np.full(links, float(frequency_hz))
    return {**columns, "distance_m": distances_m, "label": np.array(list(SCENARIOS), object)[classes]}


def _features(links: Links, bandwidth_hz: float | None) -> dict[str, Floats]:
    if bandwidth_hz is None:
        return path_features(links)
    gains = links.gains * 10 ** (-links.path_loss_db[:, None] / 20)
    return sounded_features(frequency_response(links.delays_s, gains, bandwidth_hz), bandwidth_hz)
