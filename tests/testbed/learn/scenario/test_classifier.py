import numpy as np
import pytest
from scipy.special import softmax

from firmware_interface.errors import InputError
from testbed.learn.scenario.classifier import MODEL_FILE, decode_classifier, load_classifier
from testbed.learn.scenario.generate import generate_scenarios
from testbed.learn.scenario.training import train_classifier
from testbed.measure.sounding.features import PATH_FEATURES

QUICK = {"mixture_shapes": [(1, 1e-3)]}


def links(count, seed):
    table = generate_scenarios(count, seed=seed)
    return np.column_stack([table[name] for name in PATH_FEATURES]), table["label"]


@pytest.fixture(scope="module")
def classifier():
    return train_classifier(*links(2000, seed=1), PATH_FEATURES).classifier


@pytest.fixture(scope="module")
def fresh():
    return links(8000, seed=2)


def test_new_links_are_classified_with_honest_probabilities(classifier, fresh):
    predictions = classifier.predict_rows(fresh[0])
    right, stated = predictions.labels == fresh[1], predictions.probabilities.max(axis=1)
    assert right.mean() > 0.94
    assert np.mean(~predictions.known) <= 0.005
    for band in (stated < 0.8, (stated >= 0.8) & (stated < 0.97), stated >= 0.97):
        assert right[band].mean() == pytest.approx(stated[band].mean(), abs=0.05)


def test_five_independent_snapshots_are_nearly_always_right(classifier, fresh):
    order = np.argsort(fresh[1])
    fused = classifier.fuse(classifier.predict_rows(fresh[0][order]), np.arange(8000) // 5, independent=True)
    assert np.mean(fused.labels == fresh[1][order]) >= 0.995


def test_copies_of_a_snapshot_add_no_confidence_and_an_odd_one_no_evidence(classifier, fresh):
    doubtful = fresh[0][classifier.predict_rows(fresh[0]).probabilities.max(axis=1).argmin()]
    alone = classifier.predict_rows([doubtful])[0]
    fused = classifier.fuse(classifier.predict_rows([doubtful] * 4 + [-doubtful]))[0]
    assert fused.label == alone.label
    assert fused.probabilities == pytest.approx(alone.probabilities)
    assert classifier.fuse(classifier.predict_rows([doubtful, -doubtful, -doubtful]))[0].label == "unknown"


@pytest.mark.parametrize(
    "change", [{"pl_db": 55}, {"pl_db": 200}, {"ds_ns": 3e-8}, {"ds_ns": -30}, {"kf_db": 45}, {"kf_db": 1e308}]
)
def test_a_channel_unlike_the_training_data_is_unknown(classifier, change):
    urban = dict(zip(PATH_FEATURES, (263, 118, -5.7, 17.7, 2.4, 73, 13.4), strict=True))
    assert classifier.predict(urban).label == "uma_nlos"
    assert classifier.predict(urban | change).label == "unknown"


def test_a_saved_model_answers_the_same_and_is_not_overwritten(classifier, fresh, tmp_path):
    classifier.save(tmp_path)
    loaded = load_classifier(tmp_path).predict_rows(fresh[0])
    assert loaded.log_probabilities == pytest.approx(classifier.predict_rows(fresh[0]).log_probabilities)
    assert load_classifier(tmp_path / MODEL_FILE).to_bytes() == classifier.to_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        classifier.save(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 3', "format version 3"),
        (b"scenario model", b"run", "is of kind 'run'"),
        (b'"ds_ns",', b"", "is damaged"),
        (b'"rma_los",', b"", "is damaged"),
        (b'"knee": [', b'"knee": ["x",', "is damaged"),
        (b"}", b"", "is damaged"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(classifier, old, new, message):
    with pytest.raises(InputError, match=message):
        decode_classifier(classifier.to_bytes().replace(old, new))


def test_missing_or_broken_features_are_named(classifier):
    with pytest.raises(InputError, match="'pl_db' is missing"):
        classifier.predict({"ds_ns": 1})
    with pytest.raises(InputError, match="ds_ns is nan"):
        classifier.predict(dict.fromkeys(PATH_FEATURES, np.nan))


def test_unequal_classes_get_the_bayes_posterior_even_when_rows_are_drawn():
    rng = np.random.default_rng(0)
    rare = rng.random(30_000) < 0.05
    values = rng.normal(2.0 * rare)[:, None]
    training = train_classifier(values, np.where(rare, "rare", "common"), ["x"], **QUICK)
    assert len(training.truth) == 10_000 + rare.sum()
    grid = np.linspace(-1, 3, 9)[:, None]
    bayes = softmax(np.log([0.95, 0.05]) - 0.5 * (grid - [0, 2]) ** 2, axis=1)
    assert training.classifier.predict_rows(grid).probabilities == pytest.approx(bayes, abs=0.04)
    assert training.accuracy == pytest.approx(0.96, abs=0.01)


def test_holding_out_whole_sites_exposes_a_fingerprint():
    rng = np.random.default_rng(0)
    sites = np.repeat(np.arange(30), 10)
    values = rng.normal(size=(30, 6))[sites] + rng.normal(0, 0.01, (300, 6))
    arguments = values, (sites % 2).astype(str), list("abcdef")
    assert train_classifier(*arguments, **QUICK).accuracy > 0.95
    assert train_classifier(*arguments, groups=sites, **QUICK).accuracy < 0.7


@pytest.mark.parametrize("seed", range(3))
def test_a_still_scene_is_still_known_after_the_radios_drift(seed):
    scenes = np.array([[29.0, 70, 28], [29.0, 74, 25]])
    values = np.repeat(scenes, 10, axis=0) + np.random.default_rng(seed).normal(0, 0.01, (20, 3))
    training = train_classifier(values, ["a"] * 10 + ["b"] * 10, ["ds20_ns", "pl20_db", "kf20_db"], seed=seed)
    later = np.vstack([scenes + np.array([0.1, 0.7, -0.5]), [29, 90, 28]])
    assert list(training.classifier.predict_rows(later).labels) == ["a", "b", "unknown"]


def test_few_rows_and_a_constant_feature_still_train():
    values = np.column_stack([np.r_[0:5, 100:105], np.full(10, 7)])
    classifier = train_classifier(values, ["a"] * 5 + ["b"] * 5, ["x", "fixed"]).classifier
    assert list(classifier.predict_rows([[2, 7], [103, 7], [1e5, 7]]).labels) == ["a", "b", "unknown"]


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ("a" * 12, None, "name 1 classes"),
        ("a" * 9 + "bbb", None, "class 'b' has only 3"),
        (["a", "Unknown"] * 6, None, "kept for channels unlike"),
        ("ab" * 6, "xyzy" * 3, "class 'b' has too few groups"),
        ("ab", None, "one label"),
    ],
)
def test_unusable_labels_are_refused(labels, groups, message):
    with pytest.raises(InputError, match=message):
        train_classifier(np.arange(12)[:, None], list(labels), ["x"], groups and list(groups))


def test_an_instruments_overflow_value_is_not_learnt():
    with pytest.raises(InputError, match=r"x reaches 9\.9e\+37"):
        train_classifier(np.r_[0:11, 9.9e37][:, None], list("ab" * 6), ["x"])


def test_the_stated_accuracy_is_what_fresh_rows_get_however_close_the_scenes():
    def scenes(rows, seed):
        means = np.repeat([[29.0, 70, 28], [29.0, 70.8, 28]], rows, axis=0)
        return means + np.random.default_rng(seed).normal(0, 0.05, means.shape), ["a"] * rows + ["b"] * rows

    training = train_classifier(*scenes(100, 0), ["ds20_ns", "pl20_db", "kf20_db"])
    values, labels = scenes(500, 1)
    assert training.accuracy == pytest.approx(
        np.mean(training.classifier.predict_rows(values).labels == labels), abs=0.04
    )


def test_labels_and_groups_are_told_apart_by_their_text():
    values = np.random.default_rng(0).normal(size=(40, 1)) + np.tile([[0], [9]], (20, 1))
    training = train_classifier(values, [1, 2, "1", "2"] * 10, ["x"], groups=[1, 1, 1.0, 1.0, 2, 2, "2", "2"] * 5)
    assert training.classifier.classes == ["1", "2"] and training.groups.max() == 2
