"""`ris-testbed calibrate`."""

from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, OutOption, RigOption, SeedOption, print_result, show_progress

app = typer.Typer()

_NAMES = "radios (clock, gains, iq, phase-noise) and panel (speed, elements, wiring, contrast)"


@app.command()
def calibrate(
    rig: RigOption = "sim",
    only: Annotated[list[str] | None, typer.Option(help=f"Routines or groups, separated by commas: {_NAMES}.")] = None,
    skip: Annotated[list[str] | None, typer.Option(help="Routines or groups to leave out.")] = None,
    drift_minutes: Annotated[
        float | None, typer.Option(help="Also follow the clocks for this long; 10 is usual.")
    ] = None,
    cable_loss_db: Annotated[
        float | None, typer.Option(help="The radios are joined by this loss: measure the absolute level.")
    ] = None,
    antenna_gains_dbi: Annotated[
        float, typer.Option(help="Both antennas' gains together, to add to that level.")
    ] = 0.0,
    compare: Annotated[bool, typer.Option("--compare", help="Then send 64-QAM without and with the profile.")] = False,
    tx: Annotated[str | None, typer.Option(help="A named transmitter to measure, with rx.")] = None,
    rx: Annotated[str | None, typer.Option(help="A named receiver to measure, with tx, or an analyser.")] = None,
    bandwidth_hz: Annotated[
        float | None, typer.Option(help="The band in which the elements and their echoes are measured; 20e6 is usual.")
    ] = None,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a rig's faults and save a profile. It transmits up to max_tx_gain_db, across allowed_band_hz."""
    import tomli_w

    from testbed.apps.calibrate.findings import findings, left_out_rows, summary, verdicts
    from testbed.apps.calibrate.run import calibrate_rig
    from testbed.apps.calibrate.verdicts import actions, headline

    only, skip = (" ".join(names or ()).replace(",", " ").split() for names in (only, skip))
    drift_s = None if drift_minutes is None else 60 * drift_minutes
    with show_progress() as progress:
        done = calibrate_rig(
            rig,
            out,
            compare=compare,
            progress=progress,
            only=only,
            skip=skip,
            drift_s=drift_s,
            seed=seed,
            tx=tx,
            rx=rx,
            bandwidth_hz=bandwidth_hz,
            cable_loss_db=cable_loss_db,
            antenna_gains_dbi=antenna_gains_dbi,
        )
    measured = done.profile.of_radio(done.radio)
    rows = [(row.quantity, row.text) for row in findings(measured)]
    rows += left_out_rows(done.left_out)
    rows += [(f"64-QAM {trial.label.lower()}", str(trial)) for trial in done.trials]
    rows += [("Devices", f"{done.radio}, {done.backend}" if done.radio else done.backend), ("Report", str(done.report))]
    rows += [
        ("At the top of the rig file", tomli_w.dumps({"profile": done.profile_path.absolute().as_posix()}).strip())
    ]
    result = summary(measured) | {
        "radio": done.radio,
        "left_out": done.left_out,
        "backend": done.backend,
        "comparison": [{"label": trial.label, **trial.tally.as_row()} for trial in done.trials],
        "profile": done.profile_path,
        "folder": done.folder,
        "report": done.report,
    }
    judged = verdicts(measured)
    lines = [*(f"{name:<30} {text}" for name, text in rows), "", headline(judged), *actions(judged)]
    print_result(result | {"finding": headline(judged)}, "\n".join(lines), as_json)
