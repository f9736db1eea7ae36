"""The panel's routines against the simulator's hidden truth."""

import numpy as np
import pytest

from calibration.contrast import measure_contrast
from calibration.element_fit import fit_elements
from calibration.elements import ElementResponses, measure_elements
from calibration.pattern_rate import measure_pattern_rate
from calibration.wiring import check_wiring
from calibration.wiring_faults import WIRINGS, command_of_element
from sim.truth import hidden_truth
from testbed import InputError, MeasurementError, open_rig
from testbed.rig import load_rig
from tests.benchmarks.calibration_rigs import r_squared, random_rig, true_contrast_db

OFF_CENTRE = {"bench.tx_m": [-0.6, 0.4, 1.0], "bench.rx_m": [0.1, 0.0, 1.2]}


def rig_with(rows=8, columns=8, **keys):
    return open_rig(load_rig("sim").with_keys({"panel.rows": rows, "panel.columns": columns} | keys))


def exact_responses(rig, conjugate):
    """What `measure_elements` would find without noise."""
    static, weights = hidden_truth(rig).linear_model()
    weights = weights * abs(static) / static
    margins = np.full(weights.shape, 1e-9)
    return ElementResponses(
        abs(static), weights.real, (-1) ** conjugate * weights.imag, margins, margins, 1, 0, 0, 0, 0
    )


@pytest.mark.parametrize("seed", [100, 101])
def test_dead_cells_power_and_carrier_of_a_random_rig(seed):
    with open_rig(random_rig(seed, side=8)[0]) as rig:
        found = rig.tx.settings(), rig.rx.settings()
        responses, truth = measure_elements(rig), hidden_truth(rig)
        contrast = measure_contrast(rig, responses)
        assert (rig.tx.settings(), rig.rx.settings()) == found
        assert not truth.air.tx.lo_on and not rig.panel.read_pattern().any()

        assert (responses.dead() == (truth.linear_model()[1] == 0)).all() and not responses.undecided().any()
        patterns = np.random.default_rng(0).random((50, 8, 8)) < 0.5
        predicted, true = responses.power(patterns), np.array([truth.power_gain(pattern) for pattern in patterns])
        assert r_squared(predicted / predicted.mean(), true / true.mean()) > 0.99
        curve = contrast.switched_db
        here_db, chosen_db, *true_db = true_contrast_db(rig, [5.53e9, contrast.carrier_hz, *curve.x])
    assert (curve.x[0], curve.x[-1]) == pytest.approx((5.15e9, 5.875e9), abs=6e6)
    assert curve.y == pytest.approx(np.array(true_db) - here_db, abs=0.25)
    assert chosen_db > max(true_db) - 0.25


def test_a_dead_half_is_found_under_a_strong_direct_path():
    keys = {"sim.panel.dead_columns": [0, 1, 2, 3], "sim.room.obstruction_db": 0, "sim.tx.antenna_gain_dbi": 2}
    with rig_with(**keys) as rig:
        static, weights = hidden_truth(rig).linear_model()
        assert abs(static) > np.abs(weights).sum()
        assert (measure_elements(rig).dead() == (weights == 0)).all()


def test_a_cell_too_faint_to_judge_is_not_called_dead():
    real, margins = np.ones((6, 6)), np.full((6, 6), 0.4)
    real[2, 3] = 0.1
    responses = ElementResponses(1, real, 0 * real, margins, margins, 1, 0, 0, 0, 0)
    assert not responses.dead().any() and np.argwhere(responses.undecided()).tolist() == [[2, 3]]


def test_the_fit_is_unbiased_and_its_errors_honest_despite_drift_and_outliers():
    rng = np.random.default_rng(0)
    terms = np.append(15, np.exp(1j * rng.uniform(0, 7, 100)))
    signs = rng.choice([-1.0, 1.0], (700, 100))
    amplitudes = np.abs(terms[0] + signs @ terms[1:]) * np.linspace(0.97, 1.03, 700) + 0.2 * rng.standard_normal(700)
    amplitudes[::70] += 30
    fit = fit_elements(signs > 0, amplitudes, terms + 0.2 * rng.standard_normal(101))
    scores = np.array([(fit.terms - terms).real, (fit.terms - terms).imag]) / fit.errors
    assert np.std(scores) == pytest.approx(1, abs=0.25) and fit.errors[:, 1:].max() < 0.03


@pytest.mark.parametrize("keys", [{"sim.channel.cable_loss_db": 40}, {"sim.panel.rotation_deg": [180, 0, 0]}])
def test_a_panel_out_of_the_path_is_diagnosed(keys):
    with rig_with(**keys) as rig, pytest.raises(MeasurementError, match=r"panel is not in the path.*aim both antennas"):
        measure_elements(rig)


def test_too_large_a_panel_is_refused_at_once():
    with rig_with(33, 32) as rig:
        with pytest.raises(InputError, match=r"up to 1024.*--skip elements"):
            measure_elements(rig)
        assert rig.clock.now_s() < 0.01


@pytest.mark.parametrize("shape", [(16, 16), (12, 20)])
@pytest.mark.parametrize("wiring", WIRINGS)
def test_every_wiring_is_named(wiring, shape):
    faults = [] if wiring == "straight" else wiring.split("+")
    taped = {"sim.panel.wiring": faults, "sim.tx.position_m": [-0.57, 0.37, 1.03]}
    with rig_with(*shape, **OFF_CENTRE, **taped) as rig:
        layout = rig.panel.layout
        assert (command_of_element(layout, wiring) == hidden_truth(rig).scene.surface.commands).all()
        for conjugate in (False, True):
            assert check_wiring(exact_responses(rig, conjugate), layout, rig.settings.bench, 5.53e9).decided == wiring


@pytest.mark.parametrize(
    ("keys", "possible", "words"),
    [
        ({}, ("straight", "flipped_up_down"), "straight or flipped_up_down"),
        ({"sim.panel.wiring": ["reversed"]}, ("flipped_left_right", "reversed"), "but not straight"),
        ({"bench.tx_m": [-20, 10, 30], "bench.rx_m": [0, 0, 30], "sim.room.scatterers": 0}, WIRINGS[:4:3], "nearer"),
        ({"sim.rx.position_m": [2.0, 1.0, 1.0]}, (), "measure them again"),
    ],
    ids=["level antennas", "level and miswired", "far field", "wrong positions"],
)
def test_a_geometry_that_does_not_decide_the_wiring_says_so(keys, possible, words):
    with rig_with(16, 16, **keys) as rig:
        check = check_wiring(exact_responses(rig, False), rig.panel.layout, rig.settings.bench, 5.53e9)
    assert (check.decided, check.possible) == (None, possible)
    assert str(check).startswith("cannot tell") and words in str(check)


def test_the_sweep_stays_inside_a_narrow_band():
    with rig_with(4, 4, allowed_band_hz=[5.5e9, 5.6e9], **OFF_CENTRE) as rig:
        assert measure_contrast(rig, exact_responses(rig, True)).switched_db.x == (5.502e9, 5.53e9, 5.574e9, 5.598e9)


def test_pattern_rate():
    with rig_with(**{"sim.panel.update_s": 0.0219}) as rig:
        assert measure_pattern_rate(rig).value == pytest.approx(1 / 0.022)


def test_tape_errors_at_their_limit_never_make_a_wiring_wrong_and_most_are_decided():
    decided = 0
    for seed in range(20):
        (settings, wiring), rng = random_rig(seed), np.random.default_rng(seed)
        errors_m = [0.05 * way / np.linalg.norm(way) for way in rng.standard_normal((2, 3))]
        moved = {
            f"sim.{name}.position_m": (getattr(settings.bench, f"{name}_m") + error_m).tolist()
            for name, error_m in zip(("tx", "rx"), errors_m, strict=True)
        }
        with open_rig(
            settings.with_keys(moved | {"sim.panel.rotation_deg": rng.choice([-2.0, 2.0], 3).tolist()})
        ) as rig:
            responses = exact_responses(rig, False).with_known_sense(False)
            check = check_wiring(responses, rig.panel.layout, settings.bench, 5.53e9)
        assert wiring in check.possible
        decided += check.decided is not None
    assert decided > 10
