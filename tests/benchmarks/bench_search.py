"""Quality of the pattern search: `python -m tests.benchmarks.bench_search [PART ...] [--rooms N]`.

Losses are in dB below the true optimum of simulated rooms. All parts take about fifteen CPU minutes.
"""

import argparse
from itertools import product

import numpy as np

from calibration.channel_fit import fit_channel
from calibration.channel_fit.unit_check import UnitError
from firmware_interface.layout import PanelLayout
from sim.truth import hidden_truth
from testbed import TilePlace, benchmark_methods, load_rig, open_rig, room_family, search_rig
from testbed.surface.rooms import Room
from testbed.surface.search import DEFAULT_METHOD, METHODS, NoEffectError, search_pattern
from tests.instrument_units import in_unit

FIRST_SEED = 1000
FIRST_UNIT_SEED = 5000  # none of these rooms served to choose the limits of the unit check


def search(room, budget=64, **options):
    try:
        return search_pattern(room, room.layout, room.frequency_hz, budget=budget, **options)
    except NoEffectError as error:
        return error.search_result


def row(label, rooms, budgets=(64,), **changes):
    """Of the default method, through the public benchmark."""
    family = {label: room_family(**changes)}
    table = benchmark_methods([DEFAULT_METHOD], rooms=rooms, budgets=budgets, families=family).table()
    for each in table.itertuples():
        interval = f"({each.low_db:.2f} to {each.high_db:.2f})"
        print(f"{label:44} {each.budget:4}  median {each.median_db:.2f} {interval}  90% {each.p90_db:.2f}", flush=True)


def show(label, values, note=""):
    median, p90, worst = np.quantile(values, [0.5, 0.9, 1])
    print(f"{label:48} median {median:6.2f}  90% {p90:6.2f}  worst {worst:6.2f}  {note}", flush=True)


def methods(rooms):
    print(benchmark_methods(rooms=rooms, budgets=[64, 256]).summary())
    print(benchmark_methods(METHODS[1:], rooms=rooms, budgets=[1024]).summary(), flush=True)


def conditions(rooms):
    row("ordinary", rooms, [24, 32, 64])
    row("surveyed", rooms, [16, 24], family="surveyed")
    for name in ("near", "no-static", "drift", "interference", "coupled"):
        row(name, rooms, family=name)
    for name in ("weak", "echoes"):
        row(name, rooms, [192], family=name)
    row("antennas at 0.28 to 0.4 m", rooms, distance_m=(0.28, 0.4))
    wide = {"layout": PanelLayout(16, 16, 0.06, 0.06), "frequency_hz": 2.4e9, "distance_m": (0.9, 1.2)}
    row("a 1 m panel at 2.4 GHz, antennas at 1 m", rooms, [64, 96], **wide)
    row("28 GHz, 20 x 20", rooms, layout=PanelLayout(20, 20, 0.005, 0.005), frequency_hz=28e9, distance_m=(0.3, 3))


def surfaces(rooms):
    for states in (3, 4, 8):
        row(f"{states} states", rooms, layout=PanelLayout(states=states))
    two, four = [(-0.18, 0, 0), (0.18, 0, 0)], [(right, up, 0) for right in (-0.18, 0.18) for up in (-0.124, 0.124)]
    for places_m, turned_budgets in ((two, [64, 96]), (four, [192])):
        flat = [TilePlace(place_m) for place_m in places_m]
        row(f"{len(flat)} tiles 4 cm apart", rooms, layout=PanelLayout().tiled(flat))
        turned = [TilePlace(place_m, (-20 * np.sign(place_m[0]), 0, 0)) for place_m in places_m]
        row(
            f"{len(flat)} tiles, each turned in by 20 degrees",
            rooms,
            turned_budgets,
            layout=PanelLayout().tiled(turned),
        )


def complex_readings(rooms):
    row("complex", rooms, [16, 24, 64], family="complex")
    row("complex, coupled", rooms, [16], family="complex", coupling=0.3)
    row("complex, 4 states", rooms, [16], family="complex", layout=PanelLayout(states=4))


def rigs(rooms):
    """Through the simulated radios, in rooms with scatterers of their own and the receiver moved."""
    for name in ("sim", "office", "hall"):
        losses_db, shown, settings = {"complex": [], "power": []}, [], load_rig(name)
        for seed in range(FIRST_SEED, FIRST_SEED + rooms):
            rx_m = settings.bench.rx_m + np.random.default_rng(seed).uniform(-1, 1, 3) * (0.4, 0.1, 0.3)
            with open_rig(settings.with_keys({"sim.seed": seed, "sim.rx.position_m": rx_m.tolist()})) as rig:
                truth = hidden_truth(rig)
                best = truth.channel(truth.best_pattern())
                for readings, budget in (("power", 64), ("complex", 16)):
                    found = search_rig(rig, readings=readings, budget=budget, seed=seed)
                    losses_db[readings].append(20 * np.log10(abs(best / truth.channel(found.pattern))))
                shown.append(found.patterns_shown)
        show(f"{name}, 64 powers", losses_db["power"])
        show(f"{name}, 16 complex readings", losses_db["complex"], f"{np.median(shown):.0f} patterns shown")


def wiring(rooms):
    row("transposed", rooms // 3, wiring="transposed")
    row("miswired", rooms // 3, [256, 512], family="miswired")


def gains(rooms):
    """The depth of a null, and how often the stated interval holds the true gain."""
    covered, nulls_db = [], []
    for seed, (budget, minimise) in product(
        range(FIRST_SEED, FIRST_SEED + rooms), ((32, False), (64, False), (256, True))
    ):
        room = Room(seed=seed)
        result = search(room, budget=budget, seed=seed, minimise=minimise)
        if minimise:
            nulls_db.append(room.gain_db(result.pattern))
        if result.gain:
            covered.append(abs(result.gain_db - room.gain_db(result.pattern)) <= result.gain_uncertainty_db)
    show("null, dB over a plain reflector, 256 readings", nulls_db, f"{sum(covered)}/{len(covered)} gains covered")


def tracking(rooms):
    earlier = {seed: search(Room(seed=seed)) for seed in range(FIRST_SEED, FIRST_SEED + rooms)}
    for turn_deg in (5, 15):
        moved = [(Room(seed=seed, turn_deg=turn_deg * (-1) ** seed), start) for seed, start in earlier.items()]
        show(f"moved {turn_deg} degrees, old pattern", [room.loss_db(start.pattern) for room, start in moved])
        losses_db = [room.loss_db(search(room, budget=24, start=start).pattern) for room, start in moved]
        show(f"moved {turn_deg} degrees, 24 readings", losses_db)


def fit(rooms):
    for readings in (2048, 4096):
        room = Room(seed=FIRST_SEED)
        patterns = np.random.default_rng(0).random((readings, *room.layout.shape)) < 0.5
        powers = [room(pattern) for pattern in patterns]
        weights = fit_channel(patterns, powers, room.layout, room.frequency_hz).weights.ravel()
        match = max(abs(weights @ room.weights), abs(weights.conj() @ room.weights))
        error = np.sqrt(1 - (match / np.linalg.norm(weights) / np.linalg.norm(room.weights)) ** 2)
        print(f"fit_channel, {readings} random patterns: weights within {error:.1%} rms")


def refusals(rooms, returned, named, options=None, **kind):
    """How many searches refuse readings in the unit `returned`, when told that they are in the unit `named`."""
    count = 0
    for seed in range(FIRST_UNIT_SEED, FIRST_UNIT_SEED + rooms):
        room = Room(seed=seed, **kind)
        try:
            search_pattern(
                in_unit(room, returned), room.layout, room.frequency_hz, unit=named, seed=seed, **options or {}
            )
        except UnitError:
            count += 1
        except NoEffectError:
            pass
    return count


def wrong_units(rooms):
    for label, keywords in (
        ("ordinary", {}),
        ("coupled", {"coupling": 0.3}),
        ("static path 20 to 35 dB up", {"static_db": (20, 35)}),
        ("32 readings", {"options": {"budget": 32}}),
        ("far-field", {"options": {"method": "far-field"}}),
    ):
        counts = {unit: refusals(rooms, unit, "power", **keywords) for unit in ("amplitude", "db", "loss-db")}
        print(f"taken for powers, {label}: refused of {rooms}: {counts}", flush=True)
    for returned, named in (("power", "amplitude"), ("power", "db"), ("loss-db", "db"), ("db", "loss-db")):
        print(f"{returned} taken for {named}: {refusals(rooms, returned, named)} of {rooms} refused", flush=True)


def right_units(rooms):
    all_faults = {"static_db": (20, 40), "coupling": 0.3, "compression_db": 2, "drift_db": 1}
    for label, keywords in (
        ("ordinary", {}),
        ("static path 20 to 35 dB up", {"static_db": (20, 35)}),
        ("SNR 3 dB", {"snr_db": 3}),
        ("drift of 2 dB, jitter of 0.5 dB", {"drift_db": 2, "jitter_db": 0.5}),
        ("compression of 3 dB", {"compression_db": 3}),
        ("compression of 6 dB", {"compression_db": 6}),
        ("a floor 15 dB up", {"floor_db": 15}),
        ("coupled", {"coupling": 0.4}),
        ("echoes as strong as the direct ray", {"echo_db": 0}),
        ("interference in 5% of readings", {"glitch_chance": 0.05}),
        ("strong static path, coupling, compression and drift", all_faults),
        ("the same, 16 readings", all_faults | {"options": {"budget": 16}}),
        ("a null", {"coupling": 0.3, "options": {"minimise": True}}),
        ("far-field", {"coupling": 0.3, "options": {"method": "far-field"}}),
        ("greedy", {"drift_db": 1, "options": {"method": "greedy"}}),
    ):
        others = {unit: refusals(rooms // 3, unit, unit, **keywords) for unit in ("amplitude", "db", "loss-db")}
        powers = refusals(rooms, "power", "power", **keywords)
        print(f"named rightly, {label}: {powers} of {rooms} powers refused, and of {rooms // 3}: {others}", flush=True)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            methods,
            conditions,
            surfaces,
            complex_readings,
            rigs,
            wiring,
            gains,
            tracking,
            fit,
            wrong_units,
            right_units,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rooms", type=int, default=30)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](max(arguments.rooms, 3))
