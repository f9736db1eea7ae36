"""The report of `reproduce scenario`: the paper's tables and figures beside ours."""

from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load

from firmware_interface.errors import InputError
from testbed.apps.reproduce import scenario_figures as figures
from testbed.apps.reproduce.scenario_pipeline import PENALTY, ClassifierScore, LabelledRows
from testbed.apps.reproduce.scenario_record import (
    ARRAYS_FILE,
    AS_DESCRIBED,
    CLASSES,
    DEFAULT,
    PAPER_COEFFICIENTS,
    PAPER_FEATURES,
    PAPER_RESULTS,
    PAPER_SELECTION_S,
    PaperRecord,
    Result,
)
from testbed.learn.scenario.classifier import Array
from testbed.measure.sounding.features import PATH_FEATURES
from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.run_folder import RunFolder


def write_scenario_paper_report(folder: Path) -> Path:
    record = RunFolder.read(folder, "reproduce scenario").record(PaperRecord)
    try:
        arrays = load((folder / ARRAYS_FILE).read_bytes())
    except (FileNotFoundError, SafetensorError):
        raise InputError(f"{folder / ARRAYS_FILE} is missing or damaged: restore it from a copy") from None
    sections = [_data_section(record, arrays), _selection_section(record), _classifier_section(record, arrays)]
    step = "To classify your own places, record them with `ris-testbed scenario sound`, then run `scenario train`."
    title = "Scenario identification: the paper beside our results"
    return write_report(folder, title, record.summary, sections, next_steps=[step])


def _data_section(record: PaperRecord, arrays: Mapping[str, Array]) -> Section:
    train = LabelledRows(arrays["train_values"], arrays["train_classes"])
    text = (
        f"Each classifier was trained on {len(train.classes):,} rows ({record.train}) and scored on "
        f"{len(arrays['test_classes']):,} others ({record.test}). Generated rows are simulated TR 38.901 links at 3.5 "
        "GHz, 35 to 500 m from the mast. The paper's own rows are not available to us, so this tests its method and "
        "not its data."
    )
    names = (
        "The classes are rural (rma) and urban (uma) macro cells, with and without line of sight. The features have "
        "the paper's names: delay spread (DS), path loss (PL), K-factor (KF), and the spreads in elevation (es) and "
        "azimuth (as) of arrival (A) and departure (D)."
    )
    caption = "Correlations within each class (the paper's Figure 5). A z-score cannot change them."
    correlations = Plot("correlations", figures.correlation_figure(train, CLASSES), caption)
    return Section("Links and features", [text, names, correlations])


def _selection_section(record: PaperRecord) -> Section:
    def cell(coefficient: float) -> str:
        return f"{coefficient:.3f}" if coefficient else "dropped"

    paper = [cell(PAPER_COEFFICIENTS.get(feature, 0)) for feature in PATH_FEATURES]
    rows = []
    for name, coefficients in record.coefficients.items():
        rows.append([f"{name}, paper", *paper, f"{1e3 * PAPER_SELECTION_S[name]:.0f}"])
        rows.append([f"{name}, ours", *map(cell, coefficients), f"{1e3 * record.selection_s[name]:.2f}"])
    short_name = dict(zip(PATH_FEATURES, figures.SHORT_NAMES, strict=True))
    by_numbering = [
        [
            ", ".join(short_name[feature] for feature in found.kept)
            + (" (the paper's)" if found.kept == PAPER_FEATURES else ""),
            len(found.numberings),
            " ".join(map(str, found.numberings[0])),
        ]
        for found in record.lasso_feature_sets
    ]
    caption = (
        f"Coefficients at a penalty of {PENALTY}, and the mean of ten fits (the paper's Tables 1 and 2). "
        "The paper timed a 1.4 GHz Core i3, so compare only the ratio."
    )
    return Section(
        "Feature selection",
        [
            Table(["Method", *figures.SHORT_NAMES, "Fit (ms)"], rows, caption),
            "Both methods regress on the class number, as if scenarios were quantities. The numbering is arbitrary, "
            f"and the choice of features follows it. In the table above, {', '.join(CLASSES)} are 0, 1, 2, 3.",
            Table(["LASSO keeps", "Numberings", "For example"], by_numbering, "All 24 numberings of the classes."),
        ],
    )


def _score_table(record: PaperRecord, caption: str, cell: Callable[[Result], str]) -> Table:
    reported = [Result("The paper reports", name, *scores) for name, scores in PAPER_RESULTS.items()]
    by_features = groupby([*reported, *record.results[:-1]], lambda result: result.features)
    rows = [[features, *map(cell, results)] for features, results in by_features]
    return Table(["Features", *PAPER_RESULTS], rows, caption)


def _classifier_section(record: PaperRecord, arrays: Mapping[str, Array]) -> Section:
    default = record.results[-1]
    truth = arrays["test_classes"]
    outcomes = {
        name: ClassifierScore(truth, arrays[f"{name} answers"], arrays[f"{name} scores"], result.seconds)
        for result in record.results
        if (name := result.classifier) == DEFAULT or result.features == AS_DESCRIBED
    }
    densities = figures.density_figure(arrays["test_components"], truth, CLASSES)
    return Section(
        "Classification",
        [
            _score_table(record, "Accuracy (the paper's Table 3).", lambda one: f"{one.accuracy:.1%}"),
            _score_table(record, "The mean area under the ROC curve (AUC).", lambda one: f"{one.auc:.3f}"),
            _score_table(record, "The time to fit and predict (ms).", lambda one: f"{1e3 * one.seconds:.0f}"),
            f"Our default classifier uses all seven features. Its accuracy is {default.accuracy:.1%} and its AUC "
            f"{default.auc:.3f}, and it takes {1e3 * default.seconds:.0f} ms with its cross-validation.",
            f"Kernel PCA (two components, gamma 1 / features) took {1e3 * record.projection_s:.0f} ms more. "
            "KNN uses five neighbours, and the SVM is linear with C = 1. The paper clusters training and test rows "
            "together; here clusters are fitted and named on training rows only. Each class names one cluster, so a "
            "class that forms none of its own can have an AUC below 0.5. The figures use LASSO's choice.",
            Plot("components", densities, "Density of the test rows' components (the paper's Figure 6)."),
            Plot("roc", figures.roc_figure(outcomes, CLASSES), "ROC of each class (the paper's Figure 7)."),
            Plot("confusion", figures.confusion_figure(outcomes, CLASSES), "Percent of each true class."),
        ],
    )
