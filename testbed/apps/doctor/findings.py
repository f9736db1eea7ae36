"""The outcome of one check, and how a list of them reads."""

import textwrap
from typing import Literal

import msgspec


class Diagnosis(msgspec.Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "failed"]
    seen: str
    fix: str = ""
    """Empty when all is well, or when `seen` is an error message, which names its own remedy."""


def format_findings(findings: list[Diagnosis]) -> str:
    lines = []
    width = max([12, *(len(finding.check) for finding in findings)]) + 1
    for finding in findings:
        label = f"{finding.status if finding.status == 'ok' else finding.status.upper():8}{finding.check:{width}}"
        indent = " " * len(label)
        lines.append(_wrap(finding.seen, label, indent))
        if finding.fix:
            lines.append(_wrap(f"Fix: {finding.fix}", indent, indent))
    failed = [finding.check for finding in findings if finding.status == "failed"]
    return "\n".join([*lines, "", f"Not ready: {', '.join(failed)}." if failed else "The rig is ready."])


def _wrap(text: str, first: str, rest: str) -> str:
    return textwrap.fill(
        text, 120, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
