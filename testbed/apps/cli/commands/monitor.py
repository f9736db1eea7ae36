"""`ris-testbed monitor`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, print_result

app = typer.Typer()


@app.command()
def monitor(
    run: Annotated[Path | None, typer.Argument(help="A run folder to follow. It need not exist yet.")] = None,
    rig: Annotated[str | None, typer.Option(help="An idle rig whose antennas to aim; by default sim.")] = None,
    tx: Annotated[str | None, typer.Option(help="The transmitter to send from; by default tx.")] = None,
    rx: Annotated[str | None, typer.Option(help="The receiver or analyser to read; by default the first.")] = None,
    scheme: Annotated[str | None, typer.Option(help="A standard scheme or a model folder; by default qpsk.")] = None,
    waveform: Annotated[str | None, typer.Option(help="Such as ofdm; by default single-carrier.")] = None,
    code: Annotated[str | None, typer.Option(help="Such as ldpc-1/2; by default none.")] = None,
    pattern: Annotated[str | None, typer.Option(help="As in an experiment file; by default plain.")] = None,
    tx_gain_db: Annotated[float | None, typer.Option(help="In place of the rig file's.")] = None,
    rx_gain_db: Annotated[float | None, typer.Option(help="Hold this gain, even if the receiver clips.")] = None,
    scenario: Annotated[bool, typer.Option("--scenario", help="Also classify the channel, once a second.")] = False,
    scenario_model: Annotated[Path | None, typer.Option(help="Do so with this classifier folder.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="Fixes payloads and patterns.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The page's; by default 8770 if free.")] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Serve on this IP address, for a phone: read-only, behind a token."),
    ] = None,
    iq_tap: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="PORT", help="Publish IQ for GNU Radio. 0 picks a port.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run live in a browser, or an idle rig's level for aiming antennas. Serves until stopped."""
    from contextlib import suppress

    from firmware_interface.errors import InputError
    from testbed.apps.monitor.session import run_monitor

    aiming = {
        "rig": rig,
        "tx": tx,
        "rx": rx,
        "scheme": scheme,
        "waveform": waveform,
        "code": code,
        "pattern": pattern,
        "tx_gain_db": tx_gain_db,
        "rx_gain_db": rx_gain_db,
        "scenario": scenario_model or scenario or None,
        "seed": seed,
    }
    aiming = {name: value for name, value in aiming.items() if value is not None}
    if run is not None and aiming:
        option = next(iter(aiming)).replace("_", "-")
        raise InputError(
            f"a run is only watched, and --{option} is for aiming on an idle rig: leave out one of the two"
        )

    def announce(doing: str, url: str, tap: str | None) -> None:
        text = f"{doing}. Open {url} and stop with Ctrl-C." + (f"\nIQ tap: {tap}" if tap else "")
        if listen is not None:
            text += f"\nAnyone on that network who has this address can read the page.\n{_qr_code(url)}"
        print_result({"url": url, "iq_tap": tap}, text, as_json)

    with suppress(KeyboardInterrupt):
        run_monitor(run, aiming, port, listen, iq_tap, announce)


def _qr_code(url: str) -> str:
    """Draw a QR code in white on black, whatever the terminal's own colours."""
    import io
    import sys

    import segno

    text = io.StringIO()
    segno.make_qr(url).terminal(text, compact=True)
    lines = text.getvalue().splitlines()
    return "\n".join(f"\x1b[97;40m{line}\x1b[0m" if sys.stdout.isatty() else line for line in lines)
