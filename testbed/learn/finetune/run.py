"""Fine-tunes a model on a rig, and holds the result against the start and against QAM."""

from dataclasses import replace
from pathlib import Path

from firmware_interface.errors import InputError, RisTestbedError
from testbed.learn.finetune.report import write_finetune_report
from testbed.learn.finetune.result import DEFAULT_ROUNDS, FinetuneSettings, Finetuning
from testbed.learn.finetune.session import FinetuneSession
from testbed.learn.finetune.storage import LINKS_FOLDER, finish_finetuning, open_finetuning
from testbed.learn.links.training import train_model
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel, load_model
from testbed.phy.modem import Waveform
from testbed.phy.modem.coding import code_name, load_optional_code
from testbed.phy.modem.waveforms import load_waveform, waveform_name
from testbed.phy.parts import DEFAULT_WAVEFORM
from testbed.rig import Rig, RigSettings, load_rig, open_rig
from testbed.rig.live.publishing import publishing, show
from testbed.rig.shutdown import uninterrupted
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.surface.named_patterns import pattern_on_rig, pattern_source

DEFAULT_BITS = 6


def finetune_model(
    rig: Rig,
    start: LinkModel | str | Path,
    *,
    seed: int = 0,
    rounds: int = DEFAULT_ROUNDS,
    tx_gain_db: float | None = None,
    baselines: bool = True,
    waveform: str | Waveform = DEFAULT_WAVEFORM,
    code: str | Code | None = None,
    progress: Progress = no_progress,
) -> Finetuning:
    """Train `start` further over the link, with any panel as it is. The result's `.model` is the one to use.

    Each link gets its own best transmit gain, up to the rig's limit, unless `tx_gain_db` fixes one for all.
    `waveform` and `code` are as for `Modem`. With a code, the points are trained and judged on their soft bits, and
    a link with SNR to spare is first turned down to where the code begins to fail.
    With `baselines`, QAM of the same size and links with only the decoder retrained are measured too.
    Ctrl-C ends training and judges what there is; a second ends the judging. Either way the result comes back, with
    `.interrupted` set. The transmitter ends silent, and both gains as they were found.
    """
    waveform, code = load_waveform(waveform), load_optional_code(code)
    settings = _with_names(FinetuneSettings(seed, rounds, tx_gain_db, baselines), waveform, code)
    return FinetuneSession(rig, load_model(start), settings, waveform, code, progress).run()


def finetune_into_folder(
    out: str | Path | None,
    rig: str | Path | RigSettings,
    settings: FinetuneSettings,
    *,
    model: str | Path | None = None,
    bits: int | None = None,
    pattern: str | None = None,
    tx: str | None = None,
    rx: str | None = None,
    progress: Progress = no_progress,
) -> tuple[Finetuning, Path]:
    """Start from `model`, or from a new white-noise model of `bits`. Also returns the report's path.

    `pattern` is any that an experiment can name. `tx` and `rx` name other radios than the rig's main ones.
    """
    if model is not None and bits is not None:
        raise InputError("give --model or --bits, not both: a model has its own size")
    start = None if model is None else load_model(model)
    waveform, code = load_waveform(settings.waveform), load_optional_code(settings.code)
    settings = _with_names(settings, waveform, code)
    source = None if pattern is None else pattern_source(pattern)
    stated = load_rig(rig)
    stated.require("fine-tuning", tx or "tx", rx or "rx")
    if pattern is not None:
        stated.require("--pattern", "panel")
    choices = {"start": start and start.digest, "bits": bits, "pattern": pattern, "tx": tx, "rx": rx}
    with (
        open_finetuning(out, settings, **choices) as folder,
        publishing(folder, "Fine-tuning", progress) as progress,
        open_rig(stated) as whole_rig,
    ):
        opened = whole_rig.using(tx, rx)
        show(opened)
        if source is not None:
            opened.panel.set_pattern(pattern_on_rig(source, opened, settings.seed))
        if start is None:
            start_bits = DEFAULT_BITS if bits is None else bits
            start = train_model(start_bits, seed=settings.seed, code=code, progress=progress)
        result = _run_and_save(FinetuneSession(opened, start, settings, waveform, code, progress), folder)
    return result, write_finetune_report(folder.path)


def _with_names(settings: FinetuneSettings, waveform: Waveform, code: Code | None) -> FinetuneSettings:
    return replace(settings, waveform=waveform_name(waveform), code=None if code is None else code_name(code))


def _run_and_save(session: FinetuneSession, folder: RunFolder) -> Finetuning:
    try:
        session.run()
    except RisTestbedError as error:
        if "learned" in session.result.contenders:
            session.result.interrupted = True
            finish_finetuning(session.result, folder)
            error.add_note(f"What was learned before this is saved in {folder.path / LINKS_FOLDER / 'learned'}")
        raise
    with uninterrupted():
        finish_finetuning(session.result, folder)
    return session.result
