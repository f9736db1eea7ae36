"""Waveforms, codes and the caller's own payloads across a rig, and the packet error rate."""

import numpy as np
import pytest

from testbed import FrameLink, InputError, Modem, load_rig, open_rig
from testbed.measure import FrameCycle, Tally
from testbed.rig.hosting import host_roles
from tests.testbed.phy.modem.own_parts import write_own_parts


def remote(node):
    return load_rig("sim").with_keys({key: {"node": node.address} for key in ("tx", "rx", "panel")})


def test_a_code_corrects_the_symbol_errors_and_goodput_is_payload_over_air_time():
    with open_rig("sim") as rig, FrameLink(rig, "qpsk", 500, code="ldpc-1/2") as link:
        link.aim_at(4)
        tally = link.count(min_errors=1, max_symbols=200_000)
    assert tally.symbols >= 200_000 and tally.ser > 0.05 and tally.per == tally.ber == 0
    assert tally.bits == 4000 * tally.frames_sent and tally.ber_interval[1] > 0.05 * tally.per_interval[1]
    assert tally.goodput_bps == pytest.approx(4000 * 4e6 / len(link.modem.modulate(bytes(500))))
    assert tally.per_interval[1] == pytest.approx(1 - 0.025 ** (1 / tally.frames_sent))


def test_own_payloads_arrive_in_order_or_not_at_all():
    payloads = [np.random.default_rng(size).bytes(size) for size in (0, 300, 7, 300, 120, 1)]
    with open_rig("sim") as rig, FrameLink(rig, "16qam", code="ldpc-3/4") as link:
        link.aim_at(18)
        delivery = link.carry(payloads, cycle_samples=10_000)
        assert delivery.payloads == payloads and np.mean(delivery.snr_db) == pytest.approx(18, abs=1.5)
        assert delivery.air_time_s == pytest.approx(sum(len(link.modem.modulate(each)) for each in payloads) / 4e6)
        link.aim_at(3)
        assert link.carry(payloads[1:2]).payloads == [None] and link.carry([]).payloads == []
        with pytest.raises(InputError, match="list of payloads"):
            link.carry(b"not a list")


@pytest.mark.parametrize("seed", range(3))
def test_short_frames_of_the_manuals_waveform_get_the_esn0_that_was_aimed_at(tmp_path, seed):
    waveform = f"{write_own_parts(tmp_path)}:PilotPairs"
    with open_rig("sim") as rig, FrameLink(rig, "qpsk", 8, seed, waveform=waveform) as link:
        link.aim_at(14)
        receptions = [link.receive_repeated(link.repeat_frames(16)) for _ in range(4)]
    assert [reception.tally.esn0_db for reception in receptions] == pytest.approx([14] * 4, abs=1)


def test_a_node_uses_only_the_classes_that_it_was_started_with(tmp_path):
    mine = write_own_parts(tmp_path)
    parts = {"waveform": f"{mine}:PilotPairs(width=6)", "code": f"{mine}:Repetition(times=2)"}
    with host_roles("sim", None, "tcp://127.0.0.1:0", code=[mine]) as node, open_rig(remote(node)) as rig:
        for keys in (parts, {"waveform": "single-carrier(samples_per_symbol=4)", "code": "ldpc-2/3"}):
            with FrameLink(rig, "qpsk", 50, **keys) as link:
                link.aim_at(16)
                assert link.carry([b"across two hosts"]).payloads == [b"across two hosts"]
        mine.write_text(mine.read_text().replace("pilots, 15", "pilots, 17"))
        with pytest.raises(InputError, match="its class 'PilotPairs' differs"):
            FrameLink(rig, "qpsk", **parts).carry([b"changed"])
    refusal = pytest.raises(InputError, match=r"no class 'PilotPairs'.*--code")
    with host_roles("sim", None, "tcp://127.0.0.1:0") as node, open_rig(remote(node)) as rig, refusal:
        FrameLink(rig, "qpsk", **parts).carry([b"unknown"])


@pytest.mark.parametrize(("per", "run_length"), [(0.02, 1), (0.3, 1), (0.3, 4)])
def test_the_packet_error_rates_interval_holds_also_when_errors_come_in_runs(per, run_length):
    rng, held = np.random.default_rng(0), 0
    outcomes = FrameCycle(0, 200, 1).outcomes(Modem("qpsk"), [None] * 200)
    for _ in range(300):
        # Each frame repeats the fate of the one before, or draws its own.
        draws = np.cumsum(rng.random(200) < 1 / run_length)
        outcomes["lost"] = (rng.random(201) < per)[draws]
        low, high = Tally.of(outcomes).per_interval
        held += low <= per <= high
    assert held >= 0.92 * 300
