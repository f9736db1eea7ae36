"""The monitor sounds under its model's pattern, and aims under its own."""

import numpy as np

from testbed.apps.monitor.aiming import Aimer
from testbed.learn.scenario.live import Sounder
from testbed.learn.scenario.training import train_classifier
from testbed.rig import load_rig, open_rig


def test_the_answer_is_that_of_the_models_pattern(watching, tmp_path):
    settings, rows = load_rig("sim").with_keys({"level_reference_db": 33}), {}
    with open_rig(settings) as rig, Sounder(rig) as sounder:
        plain = rig.panel.layout.plain_reflector()
        for label, pattern in {"recorded": np.tile(np.arange(16) % 4 < 2, (16, 1)), "plain": plain}.items():
            rig.panel.set_pattern(pattern)
            rows[label] = sounder.snapshot().features["pl20_db"], rig.panel.layout.pattern_to_hex(pattern)
    assert abs(rows["recorded"][0] - rows["plain"][0]) > 2
    labels = 20 * list(rows)
    training = train_classifier(
        [[rows[label][0]] for label in labels], labels, ["pl20_db"], sent_pattern_hex=rows["recorded"][1]
    )
    training.classifier.save(tmp_path)
    with Aimer(settings, pattern="plain", scenario=tmp_path) as aimer, watching(aimer) as until:
        snapshot = until(lambda moment: moment.status.kind == "live").snapshot
    assert snapshot.reading.scenario_label == "recorded" and not snapshot.pattern.any() and not snapshot.fault
