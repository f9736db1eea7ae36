"""`ris-testbed selector` and `ris-testbed beam`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, OutOption, RigOption, SeedOption, TxOption, print_result, show_progress

app = typer.Typer()

ReaderOption = Annotated[str | None, typer.Option("--rx", help="The receiver or analyser to aim at; by default rx.")]


@app.command()
def selector(
    rig: RigOption = "sim",
    probes: Annotated[
        int | None, typer.Option(help="Patterns measured for one choice: by default 16, or 48 without [bench].")
    ] = None,
    steps: Annotated[int, typer.Option(help="Training steps. More help most when probes are few.")] = 800,
    tx: TxOption = None,
    rx: ReaderOption = None,
    seed: SeedOption = 0,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train and save a beam selector for a rig. Nothing is transmitted."""
    from testbed.learn.selectors.run import train_selector_into_folder

    with show_progress() as progress:
        trained, folder = train_selector_into_folder(
            out, rig, tx=tx, rx=rx, probes=probes, steps=steps, seed=seed, progress=progress
        )
    sizes = {"probes": len(trained.probes), "beams": len(trained.codebook)}
    bench = trained.codebook.bench
    aim = (
        f"Its beams lead from {list(bench.tx_m)} to around {list(bench.rx_m)} m."
        if bench
        else "Its beams cover all directions, since the rig file does not place both antennas."
    )
    text = (
        f"Saved a selector with {sizes['probes']} probes and {sizes['beams']} beams in {folder}\n{aim}\n"
        f"It comes within 1 dB of a full sweep in {trained.record['within_1_db']:.1%} of "
        f"{trained.record['held_out_scenes']} modelled scenes held out of training. `ris-testbed beam` uses it."
    )
    print_result({"folder": folder, "digest": trained.digest} | sizes | trained.record, text, as_json)


@app.command()
def beam(
    selector: Annotated[Path, typer.Argument(help="A saved selector's folder.")],
    rig: RigOption = "sim",
    tx: TxOption = None,
    rx: ReaderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a saved selector choose a beam, leave it on the panel, and measure what it gains."""
    from testbed.rig import open_rig
    from testbed.surface.beam_choice import deploy_selector
    from testbed.surface.selector import load_selector

    loaded = load_selector(selector)
    with open_rig(rig) as opened:
        choice, gain_db = deploy_selector(opened.using(tx), loaded, rx)
        backend = opened.backend
    result = {"index": choice.index, "gain_over_plain_db": gain_db, "backend": backend}
    text = (
        f"Beam {choice.index} of {len(loaded.codebook)}, chosen from {loaded.observes}, "
        f"measures {gain_db:+.1f} dB against a plain reflector ({backend})."
    )
    print_result(result | {"probe_powers": choice.probe_powers, "pattern": choice.pattern.astype(int)}, text, as_json)
