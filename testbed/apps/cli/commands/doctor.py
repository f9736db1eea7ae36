"""`ris-testbed doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.apps.cli.common import JsonOption, RigOption, print_result

app = typer.Typer()


@app.command()
def doctor(
    trace_file: Annotated[Path | None, typer.Argument(help="A new file for --trace.", show_default=False)] = None,
    rig: RigOption = "sim",
    trace: Annotated[bool, typer.Option("--trace", help="Log all device traffic, for a bug report.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check a rig, from its libraries to a tone across the link, and name the fix for each failure."""
    from contextlib import nullcontext
    from datetime import datetime

    from firmware_interface.errors import InputError
    from testbed.apps.doctor.examine import examine_rig, trace_to
    from testbed.apps.doctor.findings import format_findings
    from testbed.rig import load_rig

    if trace_file and not trace:
        raise InputError(f"write `--rig {trace_file}` to check that rig, or `--trace {trace_file}` to log to it")
    settings = load_rig(rig)
    if trace:
        trace_file = trace_file or Path(f"doctor-{datetime.now():%Y%m%d-%H%M%S}.log")
    with trace_to(trace_file) if trace_file else nullcontext():
        findings = examine_rig(settings)
    ok = all(finding.status != "failed" for finding in findings)
    text = format_findings(findings) + (f"\nThe device log is in {trace_file}" if trace_file else "")
    print_result({"ok": ok, "checks": findings, "trace_file": trace_file}, text, as_json)
    raise typer.Exit(0 if ok else 1)
