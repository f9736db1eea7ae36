"""The course of one fine-tuning: each link gets its transmit gain and its training, and then all are judged."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from calibration.measure.hold import users_gains_restored
from firmware_interface.errors import MeasurementError
from testbed.learn.finetune.information import receptions_with_information, shares_lost
from testbed.learn.finetune.learner import Learner
from testbed.learn.finetune.link_gains import LinkGains, users_gains_db
from testbed.learn.finetune.result import Contender, FinetuneSettings, Finetuning, Role
from testbed.learn.links.bitwise import bearable_loss
from testbed.learn.links.coded_assessment import COMPARED_PER
from testbed.measure import FrameLink
from testbed.measure.frame_services import Reception
from testbed.measure.live_fields import reception_fields
from testbed.measure.tally import Tally
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel, load_model
from testbed.phy.models.standard import STANDARD_BITS
from testbed.phy.modem import Waveform
from testbed.phy.parts import DEFAULT_WAVEFORM
from testbed.rig import Rig
from testbed.rig.live.publishing import show
from testbed.rig.shutdown import uninterrupted
from testbed.store.progress import Progress

# A count ends at the first number, of errors, or else at the second, of symbols.
_SEARCH_ERRORS, _SEARCH_SYMBOLS = 2000, 400_000
_JUDGING_ERRORS, _JUDGING_SYMBOLS = 2000, 4_000_000
_FEWEST_ERRORS, _TRIAL_SYMBOLS = 10, 1_000_000
_FULL_SEARCH_DB, _LOCAL_SEARCH_DB = (2, 1, 0.5, 0.25), (1, 0.5)
"""The step sizes of the search for a link's best gain: from anywhere, and from a gain that was the best before."""
_MOST_SETTLING_ROUNDS = 40
_TURNS = 8
"""Each link's final count is split into this many parts, between which the other links are counted."""
_CODED_SEARCH_SYMBOLS, _CODED_JUDGING_SYMBOLS = 100_000, 1_000_000
_LEAST_STRAIN = 0.4
"""A link that loses less than this share of what its code can bear is some 3 dB or more above the threshold."""


class FinetuneSession:
    """`result` fills as it runs, so that it holds what was finished however the run ends."""

    def __init__(
        self,
        rig: Rig,
        start: LinkModel,
        settings: FinetuneSettings,
        waveform: Waveform,
        code: Code | None,
        progress: Progress,
    ) -> None:
        """`settings` only name the `waveform` and the `code`."""
        self._waveform, self._code = waveform, code
        rig.require("fine-tuning", "tx", "rx")
        self._rig, self._start, self._settings, self._progress = rig, start, settings, progress
        self._contenders: dict[Role, Contender] = {"start": Contender(start.name, start, *users_gains_db(rig))}
        described = rig.describe()
        if rig.has("panel"):
            described["pattern_hex"] = rig.panel.layout.pattern_to_hex(rig.panel.read_pattern())
        self.result = Finetuning(self._contenders, described, settings)
        self._settling_rounds = min(8 + settings.rounds // 4, _MOST_SETTLING_ROUNDS)
        self._links_made = 0

    def run(self) -> Finetuning:
        self._rig.begin_point(self._settings.seed, 0.0)
        with self._left_as_found(), self._until_interrupted():
            self._gains = LinkGains(self._rig, self._link(self._start), self._settings.tx_gain_db)
            self._enter("start", self._start)
            if self._start_has_errors() if self._code is None else self._start_strains(self._code):
                with self._until_interrupted():
                    self._learn()
                    if self._settings.baselines:
                        self._add_baselines()
                self._judge()
        return self.result

    @contextmanager
    def _left_as_found(self) -> Iterator[None]:
        restore = ExitStack()
        restore.enter_context(users_gains_restored(self._rig))
        try:
            yield
        finally:
            with uninterrupted():  # so that another Ctrl-C cannot leave the transmitter on
                restore.close()

    @contextmanager
    def _until_interrupted(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.result.interrupted = True

    def _enter(self, role: Role, model: LinkModel) -> None:
        """Add `model` as it is, at its best transmit gain."""
        task, link = f"Finding the best transmit gain for {model.name}", self._link(model)
        self._progress(task, 0, 1)
        rates = self._gains.tune(lambda: self._error_rate(link), _FULL_SEARCH_DB)
        if min(rates.values()) == 1:
            raise MeasurementError(
                f"no frame came through at tx gains up to {max(rates):g} dB: check the antennas and the pattern. "
                "`ris-testbed doctor` tests each part."
            )
        self._contenders[role] = Contender(model.name, model, self._gains.tx_db, self._gains.rx_db, rates)
        self._progress(task, 1, 1)

    def _error_rate(self, link: FrameLink) -> float:
        """The figure that the search for the best gain minimises: the SER, or the share of information lost."""
        if self._code is None:
            return link.count(_SEARCH_ERRORS, _SEARCH_SYMBOLS).ser
        return shares_lost(link, _CODED_SEARCH_SYMBOLS)[0]

    def _start_strains(self, code: Code) -> bool:
        """Bring the link to where the code begins to fail, since points learned far above that would not suit it.

        If a fixed gain or the radio's range forbids it, there is nothing to learn, and one count is the judgement.
        """
        start, threshold = self._contenders["start"], bearable_loss(code) / math.log(2)
        link = self._link(start.model)

        def loses_packets() -> bool:
            start.shortfall_by_gain[self._gains.tx_db], packet_error_rate = shares_lost(link, _CODED_SEARCH_SYMBOLS)
            return packet_error_rate > COMPARED_PER

        if not loses_packets():
            self._gains.lower_until(loses_packets)
            start.shortfall_by_gain = dict(sorted(start.shortfall_by_gain.items()))
            start.tx_gain_db, start.rx_gain_db = self._gains.tx_db, self._gains.rx_db
        if start.shortfall_by_gain[start.tx_gain_db] > _LEAST_STRAIN * threshold:
            return True
        self._take_turn(start, link)
        return False

    def _start_has_errors(self) -> bool:
        """Whether it makes enough errors to learn from. If not, this count is its judgement."""
        start = self._contenders["start"]
        receptions = [reception for _, reception in self._link(start.model).receptions(_FEWEST_ERRORS, _TRIAL_SYMBOLS)]
        tally = sum((reception.tally for reception in receptions), Tally())
        if tally.symbol_errors >= _FEWEST_ERRORS:
            return True
        start.tally, start.received = tally, receptions[-1].symbols
        return False

    def _learn(self) -> None:
        """Train both ends. The best gain rises as the points learn to stand compression, so it is tuned repeatedly."""
        start, rounds = self._start, self._settings.rounds
        learner = self._learner(start)
        self.result.history, rates = learner.history, {}
        try:
            self._settle(learner, self._settling_rounds // 4)
            for number in range(rounds):
                if number in (0, rounds // 4, rounds // 2):
                    rates = self._gains.tune(learner.error_rate, _LOCAL_SEARCH_DB)
                learner.round(min(1, 2 * (1 - number / rounds)), with_encoder=True)
                self._progress("Training over the air", number + 1, rounds)
            rates = self._gains.tune(learner.error_rate, _LOCAL_SEARCH_DB[-1:])
        except KeyboardInterrupt:
            self._enter_trained("learned", "fine-tuned", learner, start, rates, self._settling_rounds // 4)
            raise
        self._enter_trained("learned", "fine-tuned", learner, start, rates, self._settling_rounds)

    def _add_baselines(self) -> None:
        start = self._start
        self._retrain_decoder("start", "start_retrained")
        for name, bits in STANDARD_BITS.items():
            if (bits, 1) == (start.bits, start.uses) and (qam := load_model(name)).digest != start.digest:
                self._enter("qam", qam)
                self._retrain_decoder("qam", "qam_retrained")

    def _judge(self) -> None:
        """Count errors on fresh captures. The links take turns, so that drift treats them all alike."""
        links = [(entry, self._link(entry.model)) for entry in self._contenders.values()]
        for turn in range(_TURNS):
            for entry, link in links:
                self._gains.set(entry.tx_gain_db)
                self._take_turn(entry, link)
            self._progress("Judging on fresh captures", turn + 1, _TURNS)

    def _take_turn(self, entry: Contender, link: FrameLink) -> None:
        if self._code is None:
            for _, reception in link.receptions(_JUDGING_ERRORS // _TURNS, _JUDGING_SYMBOLS // _TURNS):
                entry.add(reception)
                self._show(entry, reception)
        else:
            for reception, information in receptions_with_information(link, _CODED_JUDGING_SYMBOLS // _TURNS):
                entry.add(reception, information)
                self._show(entry, reception)

    def _show(self, entry: Contender, reception: Reception) -> None:
        gains = {"rx_gain_db": self._gains.rx_db, "level_gain_db": self._rig.settings.rx_gain_db}
        point = {"link": entry.label, "tx_gain_db": f"{entry.tx_gain_db:g}"}
        show(**reception_fields(reception, entry.tally, entry.model), **gains, point=point)

    def _retrain_decoder(self, fixed: Role, role: Role) -> None:
        entry = self._contenders[fixed]
        task = f"Retraining only the decoder of {entry.label}"
        self._progress(task, 0, 1)
        self._gains.set(entry.tx_gain_db)
        learner = self._learner(entry.model)
        self._settle(learner, self._settling_rounds // 2)
        rates = self._gains.tune(learner.error_rate, _LOCAL_SEARCH_DB)
        self._enter_trained(
            role, f"{entry.label}, retrained decoder", learner, entry.model, rates, self._settling_rounds
        )
        self._progress(task, 1, 1)

    def _enter_trained(
        self, role: Role, label: str, learner: Learner, origin: LinkModel, rates: dict[float, float], settling: int
    ) -> None:
        record = {
            "fine_tuned_from": {"name": origin.name, "digest": origin.digest},
            "backend": self.result.rig["backend"],
            "tx_gain_db": self._gains.tx_db,
            "seed": self._settings.seed,
            "encoder_rounds": sum(one.nudged for one in learner.history),
        }
        if self._settings.code:
            record["code"] = self._settings.code
        if self._settings.waveform != DEFAULT_WAVEFORM:
            record["waveform"] = self._settings.waveform
        with uninterrupted():  # a few seconds, in which Ctrl-C would lose all that was learned
            self._settle(learner, settling)
            model = learner.compile(f"{origin.name.removesuffix('-tuned')}-tuned", record)
            self._contenders[role] = Contender(label, model, self._gains.tx_db, self._gains.rx_db, rates)

    @staticmethod
    def _settle(learner: Learner, rounds: int) -> None:
        """Fit the decoder to symbols without nudges, which is what it will meet."""
        for number in range(rounds):
            learner.round(1 - number / rounds, with_encoder=False)

    def _learner(self, model: LinkModel) -> Learner:
        return Learner(self._rig, model, self._settings.seed, self._waveform, self._code)

    def _link(self, model: LinkModel) -> FrameLink:
        """Each link has payloads of its own, so that judging never repeats frames that chose a gain."""
        self._links_made += 1
        seed = self._settings.seed * 100 + self._links_made
        return FrameLink(self._rig, model, seed=seed, waveform=self._waveform, code=self._code)
