import re

import numpy as np
import pytest

from firmware_interface.errors import InputError
from testbed.apps.reproduce.scenario import reproduce_scenario
from testbed.apps.reproduce.scenario_pipeline import LabelledRows, run_pipeline
from testbed.apps.reproduce.scenario_record import AS_DESCRIBED, CLASSES, PAPER_FEATURES
from testbed.learn.scenario.generate import generate_scenarios
from testbed.measure.sounding.features import PATH_FEATURES
from testbed.store.tables import write_table


def test_the_report_puts_the_papers_figures_beside_ours(tmp_path):
    write_table(tmp_path / "train.csv", generate_scenarios(600, seed=7))
    result = reproduce_scenario(tmp_path / "run", train=tmp_path / "train.csv")
    accuracy = {(row.features, row.classifier): row.accuracy for row in result["results"]}
    assert 0.74 < accuracy["LASSO's choice", "SVM"] < 0.86
    assert accuracy["All seven", "Our default"] > 0.92
    assert len(result["lasso_feature_sets"]) > 2
    text = " ".join(re.sub("<[^>]*>", " ", (tmp_path / "run/report.html").read_text(encoding="utf-8")).split())
    assert all(f"The paper reports {row}" in text for row in ("99.0% 99.0% 97.0%", "0.998 0.994", "181 155 260 87"))
    assert f"choice {accuracy[AS_DESCRIBED, 'KNN']:.1%} {accuracy[AS_DESCRIBED, 'SVM']:.1%}" in text
    figures = {path.stem for path in (tmp_path / "run/figures").glob("*.pdf")}
    assert figures == {"correlations", "components", "roc", "confusion"}


def test_nothing_is_fitted_on_test_rows():
    table = generate_scenarios(400)
    values = np.column_stack([table[name] for name in PATH_FEATURES])
    classes = np.array([CLASSES.index(label) for label in table["label"]])
    train = LabelledRows(values[:200], classes[:200])
    whole = run_pipeline(train, LabelledRows(values[200:], classes[200:]), PAPER_FEATURES, seed=0)
    mislabelled_part = run_pipeline(train, LabelledRows(values[200:220], 3 - classes[200:220]), PAPER_FEATURES, seed=0)
    for name, outcome in whole.outcomes.items():
        assert mislabelled_part.outcomes[name].scores == pytest.approx(outcome.scores[:20], abs=1e-6)


def test_scoring_on_training_rows_is_refused(tmp_path):
    write_table(tmp_path / "rows.csv", generate_scenarios(100))
    with pytest.raises(InputError, match="100 test rows are training rows too"):
        reproduce_scenario(tmp_path / "run", train=tmp_path / "rows.csv", test=tmp_path / "rows.csv")
    assert not (tmp_path / "run").exists()
