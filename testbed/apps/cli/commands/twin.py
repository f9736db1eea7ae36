"""`ris-testbed twin`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, OutOption, SeedOption, print_result, show_progress

app = typer.Typer()


@app.command()
def twin(
    profile: Annotated[Path, typer.Argument(help="A profile, or the folder of a calibration.")],
    costs: Annotated[bool, typer.Option(help="Also find how many dB each impairment costs.")] = True,
    scheme: Annotated[str, typer.Option(help="For the costs: a scheme's name, or a model folder.")] = "64qam",
    ser: Annotated[float, typer.Option(help="For the costs: the symbol error rate to reach.")] = 1e-3,
    radio: Annotated[str | None, typer.Option(help="A named radio in the profile: make the twin of its link.")] = None,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a simulated rig that behaves like a calibrated bench."""
    from testbed.apps.calibrate.twin_run import make_twin

    with show_progress() as progress:
        made = make_twin(profile, out, scheme if costs else None, ser, seed, progress, radio)
    rows = [("Twin", f"--rig {made.rig_file}"), ("Twin with the profile applied", f"--rig {made.corrected_rig_file}")]
    if made.costs:
        rows += [(f"{made.costs.scheme} with ideal radios", f"Es/N0 {made.costs.ideal_esn0_db:.1f} dB for SER {ser:g}")]
        rows += [(cost.cause, str(cost)) for cost in made.costs.adding_up]
        rows += [("Each cost is good to", "about 0.1 dB")]
    rows += [("Report", str(made.report))]
    print_result(vars(made), "\n".join(f"{name:<36} {text}" for name, text in rows), as_json)
