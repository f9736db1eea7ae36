"""Locates receivers in drawn rooms."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import testbed
from testbed.surface.direction.location import location_from
from testbed.surface.direction.probes import take_readings
from testbed.surface.direction.readings import ChannelSet
from testbed.surface.direction.sweep import sweep_beams
from testbed.surface.direction.wavefronts import Wavefronts, direction_at, separation_deg

OFFSETS_HZ = (np.arange(16) - 7.5) * 1.25e6
PHASE_ERROR_RAD, NOISE_DB = np.radians(1.3), -35
FARTHEST_M = {"sim": 5.0, "office": 8.0, "hall": 12.0}
HEIGHTS_M = {"sim": (-1.2, 1.2), "office": (-0.9, 1.1), "hall": (-1.5, 2.0)}
"""At least half a metre from the floor and the ceiling."""


def drawn_room(name, seed, tape_m=0.0):
    """A built-in rig with its own scatterers, up to 12 dead cells, and the receiver where `[bench]` does not say."""
    rng, settings = np.random.default_rng([seed, list(FARTHEST_M).index(name)]), testbed.load_rig(name)
    while True:
        rx_m = rng.uniform(1, FARTHEST_M[name]) * direction_at(rng.uniform(-60, 60), rng.uniform(-25, 25))
        if HEIGHTS_M[name][0] < rx_m[1] < HEIGHTS_M[name][1]:
            break
    dead = [divmod(int(cell), 16) for cell in rng.choice(256, rng.integers(13), replace=False)]
    tx_m = settings.bench.tx_m + tape_m * rng.standard_normal(3)
    places = {"sim.rx.position_m": rx_m.tolist(), "sim.tx.position_m": tx_m.tolist()}
    return settings.with_keys({"sim.seed": seed, "sim.panel.stuck": dead, **places}), rx_m


def modelled_meter(rig, seed=0):
    """The true channels with a `ChannelMeter`'s errors, in a hundredth of the time that simulated radios take."""
    truth, rng = testbed.hidden_truth(rig), np.random.default_rng(seed)
    typical = np.mean(np.abs(truth.channels(rig.panel.layout.random_patterns(rng, 8))) ** 2)
    noise = typical * 10 ** (NOISE_DB / 10)
    of_set = np.exp(2j * np.pi * (rng.random() + OFFSETS_HZ * rng.uniform(-50e-9, 50e-9)))

    def measure(patterns):
        channels = truth.channels(patterns, OFFSETS_HZ) * of_set
        channels *= np.exp(1j * rng.normal(0, PHASE_ERROR_RAD, (len(patterns), 1)))
        channels += rng.normal(0, np.sqrt(noise / 2), (*channels.shape, 2)) @ [1, 1j]
        return channels, PHASE_ERROR_RAD**2 * np.mean(np.abs(channels) ** 2, axis=1) + noise

    return measure


def modelled_readings(rig, budget=32, seed=0, within_deg=90.0):
    waves = Wavefronts(rig.panel.layout, rig.settings.frequency_hz, rig.settings.bench.tx_m, within_deg)
    nothing = ChannelSet.empty(waves.layout, OFFSETS_HZ)
    return take_readings(modelled_meter(rig, seed), nothing, waves, budget, seed), waves


def holds(interval, value):
    return interval[0] <= value <= (np.inf if interval[1] is None else interval[1])


def trial(name, seed, tape_m=0.0, budget=32, radios=False, sweep=False):
    settings, rx_m = drawn_room(name, seed, tape_m)
    range_m, row = np.linalg.norm(rx_m), {"room": name, "seed": seed}
    true = rx_m / range_m
    with testbed.open_rig(settings) as rig, threadpool_limits(1):
        try:
            if radios:
                found = testbed.locate_receiver(rig, budget, tx_error_m=tape_m, seed=seed)
            else:
                readings, waves = modelled_readings(rig, budget, seed)
                found = location_from(readings, waves, tape_m)
                if sweep:
                    places, powers = sweep_beams(modelled_meter(rig, seed), waves, budget)
                    row["sweep_deg"] = separation_deg(places[powers.argmax()], true)
        except testbed.MeasurementError as error:
            return row | {"refusal": str(error)}
    error_deg = separation_deg(found.direction, true)
    return row | {
        "error_deg": error_deg,
        "bound_deg": found.cramer_rao_deg,
        "cone_deg": found.cone_deg,
        "range_error": np.nan if found.range_m is None else abs(found.range_m / range_m - 1),
        "in_cone": float(error_deg <= found.cone_deg),
        "in_azimuth": float(holds(found.azimuth_interval_deg, np.degrees(np.arctan2(true[0], true[2])))),
        "in_elevation": float(holds(found.elevation_interval_deg, np.degrees(np.arcsin(true[1])))),
        "in_range": float(holds(found.range_interval_m, range_m)),
    }


def summary(rows):
    rooms = pd.DataFrame(rows).groupby("room", sort=False)
    errors = rooms["error_deg"]
    figures = {"refused": rooms.size() - errors.count(), "90%": errors.quantile(0.9), "worst": errors.max()}
    figures["beyond"] = errors.count() - rooms["range_error"].count()
    medians, means = rooms.median(numeric_only=True), rooms.mean(numeric_only=True)
    return pd.concat([medians.filter(regex="_deg|_error"), pd.DataFrame(figures), means.filter(like="in_")], axis=1)
