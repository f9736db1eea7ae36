import inspect

import numpy as np
import pytest
from scipy.special import ndtr

from firmware_interface.errors import InputError
from testbed.phy.codes import CODE_NAMES, Code, LdpcCode, load_code, packet_error_rate


class Thrice(Code):
    def coded_bits(self, data_bits):
        return 3 * data_bits

    def encode(self, bits):
        return bits.repeat(3, axis=1)

    def decode(self, soft_bits, data_bits):
        return soft_bits.reshape(-1, data_bits, 3).sum(axis=2) < 0


class OtherSign(Thrice):
    def decode(self, soft_bits, data_bits):
        return super().decode(-soft_bits, data_bits)


class Miscounted(Thrice):
    def coded_bits(self, data_bits):
        return 2 * data_bits


class NeedsArguments(Thrice):
    def __init__(self, repeats):
        self.repeats = repeats


def test_a_code_loads_by_name_class_instance_or_file(tmp_path):
    assert [load_code(name).name for name in CODE_NAMES] == list(CODE_NAMES)
    assert load_code("LDPC-3/4") == LdpcCode("3/4") and load_code("ldpc-3/4").rate == 0.75
    (tmp_path / "mine.py").write_text(f"from testbed import Code\n{inspect.getsource(Thrice)}")
    for code in (load_code(Thrice), load_code(Thrice()), load_code("mine.py:Thrice", tmp_path)):
        assert (code.name, code.rate) == ("Thrice", 1 / 3)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("ldpc-1/3", "give one of ldpc-1/2, "),
        (None, "no code"),
        ("absent.py:Mine", "cannot be loaded"),
        (Code, "lacks coded_bits and decode and encode"),
        (NeedsArguments, "give an instance"),
        (OtherSign, "positive soft bit means 0"),
        (Miscounted, r"shape \(2, 192\)"),
    ],
)
def test_a_wrong_code_is_named(source, problem):
    with pytest.raises(InputError, match=problem):
        load_code(source)


def test_the_packet_error_rate_of_repetition_is_that_of_theory():
    bit_error_rate = ndtr(-np.sqrt(3 * 10 ** (3 / 10)))
    count = packet_error_rate("qpsk", Thrice, 3, 20_000, packet_bytes=5)
    assert count.trials == 20_000 and count.rate == pytest.approx(1 - (1 - bit_error_rate) ** 40, abs=0.012)


def test_ldpc_has_its_waterfall_where_it_should():
    below = packet_error_rate("64qam", "ldpc-1/2", 10.3, 10**6, stop_at_errors=20)
    assert below.rate > 0.8 and below.trials < 50
    assert packet_error_rate("64qam", "ldpc-1/2", 11.7, 100).errors <= 1


def test_a_name_with_settings_is_taken_wherever_a_code_is():
    assert load_code("ldpc-3/4(iterations=1)") == LdpcCode("3/4", 1)
    assert packet_error_rate("qpsk", "ldpc-1/2(iterations=1)", 2.5, packets=5).rate == 1
    assert packet_error_rate("qpsk", "ldpc-1/2(iterations=50)", 2.5, packets=5).rate == 0


def test_a_code_may_keep_its_own_name_and_rate_if_the_rate_is_right():
    class Stated(Thrice):
        def __init__(self, rate):
            self.rate, self.name = rate, "thrice"

    assert load_code(Stated(1 / 3)).name == "thrice"
    for wrong in (3, "1/3"):
        with pytest.raises(InputError, match=r"0\.333 data bits"):
            load_code(Stated(wrong))
