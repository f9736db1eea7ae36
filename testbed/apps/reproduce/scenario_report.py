"""The report of `reproduce scenario`: the paper's tables and figures beside ours."""

from collections.abc import Mapping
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
    step = "To classify your own places, record them with ris-testbed scenario sound, then run scenario train."
    title = "Scenario identification: the paper beside our results"
    return write_report(folder, title, record.summary, sections, next_steps=[step])


def _data_section(record: PaperRecord, arrays: Mapping[str, Array]) -> Section:
    train = LabelledRows(arrays["train_values"], arrays["train_classes"])
    text = (
        f"Trained on {len(train.classes)} rows ({record.train}) and scored on {len(arrays['test_classes'])} others "
        f"({record.test}). Generated rows are simulated TR 38.901 links at 3.5 GHz, 35 to 500 m from the mast. The "
        "paper's own rows are not available to us, so this tests its method and not its data."
    )
    caption = "Correlations within each class (the paper's Figure 5). A z-score cannot change them."
    return Section("Data", [text, Plot("correlations", figures.correlation_figure(train, CLASSES), caption)])


def _selection_section(record: PaperRecord) -> Section:
    def cell(coefficient: float) -> str:
        return f"{coefficient:.3f}" if coefficient else "dropped"

    paper = [cell(PAPER_COEFFICIENTS.get(feature, 0)) for feature in PATH_FEATURES]
    rows = []
    for name, coefficients in record.coefficients.items():
        rows.append([f"{name}, paper", *paper, f"{1e3 * PAPER_SELECTION_S[name]:.0f}"])
        rows.append([f"{name}, ours", *map(cell, coefficients), f"{1e3 * record.selection_s[name]:.2f}"])
    by_numbering = [
        [
            ", ".join(found.kept) + (" (the paper's)" if found.kept == PAPER_FEATURES else ""),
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
            Table(["Method", *figures.SHORT_NAMES, "Fit, ms"], rows, caption),
            "Both methods regress on the class number, as if scenarios were quantities. The numbering is arbitrary, "
            f"and the choice of features follows it. Above, {', '.join(CLASSES)} are 0, 1, 2, 3.",
            Table(["LASSO keeps", "Numberings", "For example"], by_numbering, "All 24 numberings of the classes."),
        ],
    )


def _classifier_section(record: PaperRecord, arrays: Mapping[str, Array]) -> Section:
    def cell(accuracy: float, auc: float, seconds: float) -> str:
        return f"{accuracy:.1%}, AUC {auc:.3f}, {1e3 * seconds:.0f} ms"

    *pipeline, default = record.results
    rows = [["The paper reports", *(cell(*result) for result in PAPER_RESULTS.values())]]
    for features, results in groupby(pipeline, lambda result: result.features):
        rows.append([features, *(cell(one.accuracy, one.auc, one.seconds) for one in results)])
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
            Table(["Features", *PAPER_RESULTS], rows, "Accuracy, mean AUC, and time to fit and predict (its Table 3)."),
            f"Our default, on all seven features: {cell(default.accuracy, default.auc, default.seconds)}, "
            "cross-validation included.",
            f"Kernel PCA (two components, gamma 1 / features) took {1e3 * record.projection_s:.0f} ms more. "
            "KNN uses five neighbours, and the SVM is linear with C = 1. The paper clusters training and test rows "
            "together; here clusters are fitted and named on training rows only. The figures use LASSO's choice.",
            Plot("components", densities, "Density of the test rows' components (the paper's Figure 6)."),
            Plot("roc", figures.roc_figure(outcomes, CLASSES), "ROC of each class (the paper's Figure 7)."),
            Plot("confusion", figures.confusion_figure(outcomes, CLASSES), "Percent of each true class."),
        ],
    )
