"""What `scenario train` keeps beside the model: the table, the choices and the cross-validated result."""

import msgspec

_USEFUL_GAIN = 0.2
"""A useful model gets this share of the way from always giving the commonest class to always being right."""


class TrainingRecord(msgspec.Struct, frozen=True):
    table: str
    rows: int
    blank_rows: int
    fitted_rows: int
    classes: dict[str, int]
    """The number of rows of each class, in the model's order."""
    features: list[str]
    ignored_columns: dict[str, str]
    """The columns that were not learnt from, with the reason for each."""
    group: str | None
    split: str
    seed: int
    accuracy: float
    unknown_rate: float
    confusion: list[list[int]]
    """Held-out rows by true class, then by answer, with "unknown" last."""
    reliability: list[tuple[float, float]]
    """For bins of held-out rows, the mean stated probability and the share that was right."""
    model_sha256: str
    accuracy_interval: tuple[float, float] | None = None
    """The 95% interval over the groups, or over the rows if there are no groups. Release 0.1.0 stated none."""

    def sentences(self) -> list[str]:
        guessed = max(self.classes.values()) / self.rows
        accuracy, verdict = describe_accuracy(self.accuracy, self.accuracy_interval), ""
        if self.accuracy < guessed + _USEFUL_GAIN * (1 - guessed):
            verdict = (
                f" That is little or no better than always giving the commonest class ({guessed:.0%}): "
                "these features hardly tell the classes apart."
            )
        elif self.accuracy_interval and self.accuracy_interval[0] <= guessed:
            verdict = (
                f" Always giving the commonest class ({guessed:.0%}) may do as well: "
                f"record more {'sites' if self.group else 'rows'} to tell."
            )
        return [
            f"{accuracy}, cross-validated {self.split}; {self.unknown_rate:.2%} unknown.{verdict}",
            f"Read {self.rows} rows{describe_blanks(self.blank_rows)}"
            + (f", and fitted a random {self.fitted_rows} of them." if self.fitted_rows < self.rows else "."),
            "Classes: " + ", ".join(f"{name} ({count})" for name, count in self.classes.items()) + ".",
            "Features: " + ", ".join(self.features) + ".",
            *(f"Not used: {name} ({reason})." for name, reason in self.ignored_columns.items()),
        ]


def describe_accuracy(accuracy: float, interval: tuple[float, float] | None) -> str:
    return f"Accuracy {accuracy:.1%}" + (f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})" if interval else "")


def describe_blanks(blank_rows: int) -> str:
    return f" (blank rows passed over: {blank_rows})" if blank_rows else ""
