"""Fine-tunes a model on a rig, and holds the result against the start and against QAM."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import pattern_to_hex
from testbed.finetune.drive import Drive
from testbed.finetune.learner import Learner
from testbed.finetune.result import Contender, Finetuning, Role
from testbed.link import FrameLink
from testbed.link.trains import Tally
from testbed.models import LinkModel, load_model
from testbed.models.error_rate import check_seed
from testbed.models.standard import STANDARD_BITS
from testbed.progress import Progress, no_progress
from testbed.rig import Rig
from testbed.rig.shutdown import uninterrupted

DEFAULT_ROUNDS = 300
MAX_ROUNDS = 100_000
_SEARCH_ERRORS, _SEARCH_SYMBOLS = 2000, 400_000
_JUDGING_ERRORS, _JUDGING_SYMBOLS = 2000, 4_000_000
_FEWEST_ERRORS, _TRIAL_SYMBOLS = 10, 1_000_000
_FULL_SEARCH_DB, _LOCAL_SEARCH_DB = (2, 1, 0.5, 0.25), (1, 0.5)
_MOST_SETTLING_ROUNDS = 40


def finetune(
    rig: Rig,
    start: LinkModel | str | Path,
    *,
    seed: int = 0,
    rounds: int = DEFAULT_ROUNDS,
    tx_gain_db: float | None = None,
    baselines: bool = True,
    progress: Progress = no_progress,
) -> Finetuning:
    """Train `start` further over the link, with the panel as it is. The result's `.model` is the one to use.

    Each link gets its own best transmit gain, up to the rig's limit, unless `tx_gain_db` fixes one for all.
    With `baselines`, QAM of the same size and links with only the decoder retrained are measured too.
    Ctrl-C ends training and judges what there is; a second ends the judging. Either way the result comes back, with
    `.interrupted` set. The transmitter ends silent, and both gains as they were found.
    """
    start = load_model(start)
    check_seed(seed)
    _check_rounds(rounds)
    described = rig.describe() | {"pattern_hex": pattern_to_hex(rig.panel.read_pattern())}
    result = Finetuning({"start": Contender(start.name, start, rig.settings.tx_gain_db)}, described)
    rig.begin_point(seed, 0.0)
    with _left_as_found(rig), _until_interrupted(result):
        session = _Session(rig, result, seed, rounds, tx_gain_db, progress)
        session.enter("start", start)
        if session.start_is_flawless():
            return result
        with _until_interrupted(result):
            session.learn()
            if baselines:
                session.add_baselines()
        session.judge()
    return result


def _check_rounds(rounds: int) -> None:
    if not isinstance(rounds, int) or not 1 <= rounds <= MAX_ROUNDS:
        raise InputError(f"rounds must be a whole number from 1 to {MAX_ROUNDS}, not {rounds!r}")


@contextmanager
def _left_as_found(rig: Rig) -> Iterator[None]:
    gains_db = rig.tx.settings().gain_db, rig.rx.settings().gain_db
    try:
        yield
    finally:
        with uninterrupted():
            rig.tx.stop()
    rig.tx.set_gain(gains_db[0])
    rig.rx.set_gain(gains_db[1])


@contextmanager
def _until_interrupted(result: Finetuning) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        result.interrupted = True


class _Session:
    def __init__(
        self, rig: Rig, result: Finetuning, seed: int, rounds: int, fixed_db: float | None, progress: Progress
    ) -> None:
        self._rig, self._result, self._seed, self._progress = rig, result, seed, progress
        self._contenders = result.contenders
        self._rounds, self._settling_rounds = rounds, min(8 + rounds // 4, _MOST_SETTLING_ROUNDS)
        self._links_made = 0
        self._drive = Drive(rig, self._link(self._contenders["start"].model), fixed_db)

    def enter(self, role: Role, model: LinkModel) -> None:
        """Add `model` as it is, at its best drive."""
        task, link = f"Finding the best drive for {model.name}", self._link(model)
        self._progress(task, 0, 1)
        rates = self._drive.tune(lambda: link.count(_SEARCH_ERRORS, _SEARCH_SYMBOLS).ser, _FULL_SEARCH_DB)
        if min(rates.values()) == 1:
            raise MeasurementError(
                f"no frame came through at tx gains up to {max(rates):g} dB: check the antennas and the pattern. "
                "`ris-testbed doctor` tests each part."
            )
        self._contenders[role] = Contender(model.name, model, self._drive.gain_db, rates)
        self._progress(task, 1, 1)

    def start_is_flawless(self) -> bool:
        """Whether it makes too few errors to learn from. If so, this count is its judgement."""
        start = self._contenders["start"]
        receptions = [reception for _, reception in self._link(start.model).receptions(_FEWEST_ERRORS, _TRIAL_SYMBOLS)]
        tally = sum((reception.tally for reception in receptions), Tally())
        if tally.symbol_errors >= _FEWEST_ERRORS:
            return False
        start.tally, start.received = tally, receptions[-1].symbols
        return True

    def learn(self) -> None:
        """Train both ends. The best drive rises as the points learn to stand it, so it is tuned again on the way."""
        start, rounds = self._contenders["start"].model, self._rounds
        learner = Learner(self._rig, start, self._seed)
        self._result.history, rates = learner.history, {}
        try:
            self._settle(learner, self._settling_rounds // 4)
            for number in range(rounds):
                if number in (0, rounds // 4, rounds // 2):
                    rates = self._drive.tune(learner.error_rate, _LOCAL_SEARCH_DB)
                learner.round(min(1, 2 * (1 - number / rounds)), with_encoder=True)
                self._progress("Training over the air", number + 1, rounds)
            rates = self._drive.tune(learner.error_rate, _LOCAL_SEARCH_DB[-1:])
        except KeyboardInterrupt:
            self._enter_trained("learned", "fine-tuned", learner, start, rates, self._settling_rounds // 4)
            raise
        self._enter_trained("learned", "fine-tuned", learner, start, rates, self._settling_rounds)

    def add_baselines(self) -> None:
        start = self._contenders["start"].model
        self._retrain_decoder("start", "start_retrained")
        for name, bits in STANDARD_BITS.items():
            if (bits, 1) == (start.bits, start.uses) and (qam := load_model(name)).digest != start.digest:
                self.enter("qam", qam)
                self._retrain_decoder("qam", "qam_retrained")

    def judge(self) -> None:
        """Count errors on fresh captures. The links take turns, so that drift treats them all alike."""
        links = [(entry, self._link(entry.model)) for entry in self._contenders.values()]
        turns = 8
        for turn in range(turns):
            for entry, link in links:
                self._drive.set(entry.tx_gain_db)
                for _, reception in link.receptions(_JUDGING_ERRORS // turns, _JUDGING_SYMBOLS // turns):
                    entry.tally, entry.received = entry.tally + reception.tally, reception.symbols
            self._progress("Judging on fresh captures", turn + 1, turns)

    def _retrain_decoder(self, fixed: Role, role: Role) -> None:
        entry = self._contenders[fixed]
        task = f"Retraining only the decoder of {entry.label}"
        self._progress(task, 0, 1)
        self._drive.set(entry.tx_gain_db)
        learner = Learner(self._rig, entry.model, self._seed)
        self._settle(learner, self._settling_rounds // 2)
        rates = self._drive.tune(learner.error_rate, _LOCAL_SEARCH_DB)
        self._enter_trained(
            role, f"{entry.label}, retrained decoder", learner, entry.model, rates, self._settling_rounds
        )
        self._progress(task, 1, 1)

    def _enter_trained(
        self, role: Role, label: str, learner: Learner, origin: LinkModel, rates: dict[float, float], settling: int
    ) -> None:
        record = {
            "fine_tuned_from": {"name": origin.name, "digest": origin.digest},
            "backend": self._result.rig["backend"],
            "tx_gain_db": self._drive.gain_db,
            "seed": self._seed,
            "encoder_rounds": sum(one.nudged for one in learner.history),
        }
        with uninterrupted():  # a few seconds, in which Ctrl-C would lose all that was learned
            self._settle(learner, settling)
            model = learner.compile(f"{origin.name.removesuffix('-tuned')}-tuned", record)
            self._contenders[role] = Contender(label, model, self._drive.gain_db, rates)

    @staticmethod
    def _settle(learner: Learner, rounds: int) -> None:
        """Fit the decoder to symbols without nudges, which is what it will meet."""
        for number in range(rounds):
            learner.round(1 - number / rounds, with_encoder=False)

    def _link(self, model: LinkModel) -> FrameLink:
        """Each has payloads of its own, so that judging never repeats frames that chose a gain."""
        self._links_made += 1
        return FrameLink(self._rig, model, seed=self._seed * 100 + self._links_made)
