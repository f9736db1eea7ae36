"""The waveform and the code that the manual gives as examples, as a user's file."""

import re
from pathlib import Path

MANUAL = Path(__file__).parents[4] / "docs" / "own-waveform.md"


def write_own_parts(folder):
    blocks = re.findall(r"^```python\n(.*?)^```", MANUAL.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    (folder / "mine.py").write_text(next(block for block in blocks if "class PilotPairs" in block), "utf-8")
    return folder / "mine.py"
