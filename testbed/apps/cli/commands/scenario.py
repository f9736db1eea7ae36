"""`ris-testbed scenario ...`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import (
    CommandGroup,
    JsonOption,
    OutOption,
    RigOption,
    RxOption,
    SeedOption,
    TxOption,
    print_result,
    show_progress,
)

app = typer.Typer(
    name="scenario",
    cls=CommandGroup,
    help="Tell propagation scenarios apart, from tables or live.",
    no_args_is_help=True,
)

TableArgument = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV table with a header row.")]
OutFileOption = Annotated[Path, typer.Option("--out", help="A new CSV file.")]


@app.command()
def generate(
    out: OutFileOption = Path("scenarios.csv"),
    links: Annotated[int, typer.Option("--links", "--rows", help="Shared equally among the four scenarios.")] = 2000,
    frequency_hz: Annotated[float, typer.Option(help="The carrier, 0.5e9 to 6e9.")] = 3.5e9,
    bandwidth_hz: Annotated[
        float | None, typer.Option(help="Write the three features that one antenna sees over this band, e.g. 20e6.")
    ] = None,
    distance_m: Annotated[tuple[float, float], typer.Option(help="Nearest and furthest, 35 to 500.")] = (35, 500),
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Write a labelled table of 3GPP TR 38.901 links: RMa and UMa, LoS and NLoS."""
    from testbed.learn.scenario.generate import generate_scenarios
    from testbed.store.folders import check_unused
    from testbed.store.tables import write_table

    check_unused(out)
    with show_progress() as progress:
        table = generate_scenarios(links, frequency_hz, seed, bandwidth_hz, distance_m, progress)
        write_table(out, table)
    print_result({"file": out, "rows": links, "columns": list(table)}, f"Wrote {links} links to {out}", as_json)


@app.command()
def features(
    table: TableArgument,
    out: OutFileOption,
    sample_period_ns: Annotated[float, typer.Option(help="The time between two taps of a response.")],
    as_json: JsonOption = False,
) -> None:
    """Compute delay spread, loss and K-factor from impulse responses in a table, complex or as magnitudes."""
    from testbed.learn.scenario.table_jobs import extract_features
    from testbed.learn.scenario.training_record import describe_blanks

    summary = extract_features(table, out, sample_period_ns)
    print_result(summary, f"Wrote {summary['rows']} rows to {out}{describe_blanks(summary['blank_rows'])}", as_json)


@app.command()
def train(
    table: TableArgument,
    out: OutOption = None,
    label: Annotated[str | None, typer.Option(help="The column of class names. [default: label]")] = None,
    group: Annotated[
        str | None,
        typer.Option(help="A column whose values are held out whole, or none. [default: group, site or link]"),
    ] = None,
    features: Annotated[
        str | None, typer.Option(help="Columns to learn from, with commas between. [default: found and listed]")
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Train a classifier on a labelled table of features or impulse responses."""
    from msgspec.structs import asdict

    from testbed.learn.scenario.columns import parse_names
    from testbed.learn.scenario.table_jobs import train_from_table
    from testbed.store.versions import versions

    names = None if features is None else parse_names(features)
    with show_progress() as progress:
        folder, record = train_from_table(table, out, label, group, names, seed, progress)
    text = "\n".join([*record.sentences(), f"Model and report: {folder}"])
    print_result({"folder": folder, **asdict(record), "versions": versions()}, text, as_json)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder made by `scenario train`.")],
    table: TableArgument,
    out: OutFileOption = Path("predictions.csv"),
    fuse: Annotated[str | None, typer.Option(help="Give rows with the same value in this column one answer.")] = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="The fused rows are separate places, not repeats at one.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Classify each row of a table. The answers are in the column `predicted`."""
    from testbed.learn.scenario.classifier import load_classifier
    from testbed.learn.scenario.table_jobs import predict_table
    from testbed.learn.scenario.training_record import describe_accuracy, describe_blanks

    summary = predict_table(load_classifier(model), table, out, fuse, independent)
    lines = [
        f"Wrote {summary['rows']} rows to {out}{describe_blanks(summary['blank_rows'])}",
        ", ".join(f"{name} {count}" for name, count in summary["predicted"].items()),
    ]
    if summary["scored_rows"]:
        accuracy = describe_accuracy(summary["accuracy"], summary["accuracy_interval"])
        lines.append(f"{accuracy} on the {summary['scored_rows']} rows labelled with a class")
    print_result(summary, "\n".join(lines), as_json)


@app.command()
def sound(
    rig: RigOption = "sim",
    model: Annotated[Path | None, typer.Option(help="A folder made by `scenario train`. [default: built in]")] = None,
    snapshots: Annotated[int, typer.Option(help="How many to take.")] = 10,
    interval_s: Annotated[float, typer.Option(help="From one snapshot to the next.")] = 0.1,
    window: Annotated[int, typer.Option(help="How many recent snapshots the answer is fused from.")] = 5,
    bandwidth_hz: Annotated[
        float | None, typer.Option(help="The radios run at 1.5 times this. [default: the model's, or up to 20e6]")
    ] = None,
    label: Annotated[str | None, typer.Option(help="Your name for this scene, kept with each snapshot.")] = None,
    record: Annotated[Path | None, typer.Option(help="A CSV table to add them to, for `scenario train`.")] = None,
    angles: Annotated[
        bool, typer.Option("--angles", help="Also measure angles of arrival through the panel, by default over 10e6.")
    ] = False,
    independent: Annotated[
        bool, typer.Option("--independent", help="Each snapshot is of another site, so their evidence adds up.")
    ] = False,
    tx: TxOption = None,
    rx: RxOption = None,
    out: OutOption = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Sound the rig's channel, classify it in the rx node, and follow it as it changes."""
    from testbed.learn.scenario.recording import count_classes, describe_table
    from testbed.learn.scenario.sound_folder import load_sounding
    from testbed.learn.scenario.sound_run import sound_rig
    from testbed.rig import load_rig, open_rig
    from testbed.rig.released_panel import as_begun

    only_recording = record is not None and model is None  # the built-in classes say nothing of the user's own

    def announce(time_s: float, answer: str) -> None:
        if not only_recording:
            print(f"{time_s:8.2f} s  {answer}", file=sys.stderr, flush=True)

    with open_rig(as_begun(load_rig(rig), out)) as opened, show_progress() as progress:
        folder = sound_rig(
            opened.using(tx, rx),
            model,
            snapshots=snapshots,
            interval_s=interval_s,
            window=window,
            bandwidth_hz=bandwidth_hz,
            angles=angles,
            independent=independent,
            label=label,
            record=record,
            out=out,
            seed=seed,
            progress=progress,
            on_change=announce,
        )
    sounding = load_sounding(folder)
    report = folder / "report.html"
    result = {"folder": folder, "report": report, **sounding.summary()}
    lines = [*([sounding.describe_medians()] if only_recording else sounding.sentences()), f"Report: {report}"]
    if record is not None:
        result["recorded"] = count_classes(record)
        lines += describe_table(record, result["recorded"], sounding.record.features)
    print_result(result, "\n".join(lines), as_json)
