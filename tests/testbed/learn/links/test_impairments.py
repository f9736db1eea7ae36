from pathlib import Path

import numpy as np
import pytest

from firmware_interface.errors import InputError
from testbed.learn.links.impairments import Impairments
from testbed.learn.links.training import train_model
from testbed.measure import FrameLink
from testbed.phy.models import load_model, symbol_error_rate
from testbed.rig import load_rig, open_rig

RIG = Path(__file__).parents[4] / "docs/examples/compressing-amplifier.toml"


def test_a_linear_amplifier_changes_nothing_and_phase_noise_has_its_stated_size():
    rng = np.random.default_rng(0)
    symbols = load_model("16qam").encode(rng.integers(16, size=6000)).reshape(-1, 3)
    np.testing.assert_allclose(Impairments().distort(symbols, rng), symbols, atol=1e-3)
    turned = Impairments(phase_noise_deg=5).distort(symbols, rng)
    assert np.degrees(np.angle(turned / symbols).std()) == pytest.approx(5, rel=0.05)


def test_counts_through_it_scatter_no_more_than_their_intervals_say():
    distort = Impairments(backoff_db=2).distort
    counts = [symbol_error_rate("64qam", 25, 32768, seed, distort=distort) for seed in range(30)]
    margin = np.mean([count.interval[1] - count.rate for count in counts])
    assert np.std([count.rate for count in counts]) < 1.25 * margin / 1.96


def test_it_predicts_the_simulated_rig():
    with open_rig(RIG) as rig, FrameLink(rig, "64qam") as link:
        rig.tx.set_gain(-14.5)
        tally = link.count(2000)
    impairments = Impairments.of_rig(RIG, tx_gain_db=-14.5)
    assert impairments.backoff_db == pytest.approx(4.5, abs=0.1)
    predicted = symbol_error_rate("64qam", tally.esn0_db, 100_000, distort=impairments.distort).rate
    assert tally.ser == pytest.approx(predicted, rel=0.3)
    assert tally.ser > 10 * symbol_error_rate("64qam", tally.esn0_db).rate


def test_the_back_off_follows_the_gain_that_the_transmitter_really_has():
    hot = load_rig(RIG).with_keys({"sim.tx.gain_errors_db": [[-30, 0], [-16, 1.5]]})
    assert Impairments.of_rig(hot).backoff_db == pytest.approx(Impairments.of_rig(RIG).backoff_db - 1.5, abs=0.02)


def test_training_through_it_beats_training_in_white_noise():
    channel = Impairments(backoff_db=2, phase_noise_deg=2)
    models = train_model(4, channel=channel, steps=250), train_model(4)
    aware, unaware = (symbol_error_rate(model, 18, 300_000, distort=channel.distort).rate for model in models)
    assert aware < unaware / 2


def test_what_cannot_be_modelled_is_refused():
    real = load_rig("sim").with_keys(
        {role: {"node": "tcp://127.0.0.1:1", "device": "node"} for role in ("tx", "rx", "panel")}
    )
    with pytest.raises(InputError, match=r"twin.*finetune"):
        Impairments.of_rig(real)
    with pytest.raises(InputError, match="backoff_db"):
        Impairments(backoff_db=np.nan)
