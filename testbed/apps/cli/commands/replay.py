"""`ris-testbed replay`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, print_result, show_progress

app = typer.Typer()


@app.command()
def replay(
    recording: Annotated[Path, typer.Argument(help="SigMF, .npy, .mat or raw samples; FILE/NAME of several.")],
    scheme: Annotated[str | None, typer.Option(help="A scheme or model folder; by default the recorded one.")] = None,
    waveform: Annotated[str | None, typer.Option(help="Such as ofdm or FILE.py:Name; by default as recorded.")] = None,
    code: Annotated[str | None, typer.Option(help="Such as ldpc-1/2 or FILE.py:Name; by default as recorded.")] = None,
    sample_rate_hz: Annotated[float | None, typer.Option(help="For a file that does not state it.")] = None,
    datatype: Annotated[str | None, typer.Option(help="Of raw samples, such as complex64 or int16.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new CSV file, for a row per frame.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Decode a recording again, with any model."""
    from testbed.experiments.recordings.replay import frames_table, replay

    with show_progress() as progress, frames_table(out) as on_frame:
        result = replay(
            recording,
            scheme,
            waveform=waveform,
            code=code,
            sample_rate_hz=sample_rate_hz,
            datatype=datatype,
            on_frame=on_frame,
            progress=progress,
        )
    counts = {"samples": result.samples, "frames_found": result.frames_found, "frames_bad_crc": result.frames_bad_crc}
    text = f"{result.frames_found} frames in {result.samples} samples, {result.frames_bad_crc} with a bad CRC."
    if not result.frames_found:
        text += " Check the scheme, waveform and code, the sample rate and, for a raw file, --datatype."
    if tally := result.tally:
        text += (
            f"\n{tally.frames_lost} of {tally.frames_sent} frames lost. SER {tally.ser:.3g} "
            f"({tally.symbol_errors} errors) and BER {tally.ber:.3g} at Es/N0 {tally.esn0_db:.2f} dB. "
            f"Packet error rate {tally.per:.3g}, and goodput {tally.goodput_bps / 1e6:.3g} Mbit/s."
        )
    print_result(counts | (result.tally.as_row() if result.tally else {}), text, as_json)
