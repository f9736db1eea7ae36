"""Tests a claim about random rooms in as few of them as will settle it."""

from itertools import count

FIRST_SEED = 0
LEAD_TO_PASS, LAG_TO_FAIL = 3, 14


def assert_holds_in_most_rooms(holds):
    """Wald's sequential test of `holds(seed)`, in which a room that fails badly may return -3 to count thrice.

    A claim that is true in 2 rooms of 3 fails on one first seed in 18,000. One that is true in 3 rooms of 10 passes on
    one in 13, where a median of three rooms would pass it on one in 5.
    """
    lead = 0
    for seed in count(FIRST_SEED):
        lead += holds(seed) or -1
        assert lead > -LAG_TO_FAIL
        if lead == LEAD_TO_PASS:
            return
