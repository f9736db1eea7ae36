from testbed import Modem
from testbed.phy.modem import carrier, head_start, timing
from testbed.phy.modem.equaliser import equalise


def test_what_is_compiled_ahead_is_what_a_receiver_needs():
    modem = Modem("qpsk")
    assert modem.demodulate(modem.modulate(b"a frame"))
    head_start.compile_payload_steps()
    kernels = equalise, timing._follow_clock, carrier.follow_pilots, carrier.follow_decisions
    assert [len(kernel.signatures) for kernel in kernels] == [1] * len(kernels)
    assert head_start._is_compiled()
