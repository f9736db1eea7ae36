"""A Kalman smoother for an angle that drifts and wanders. It follows both the carrier and the symbol clock.

A *track* is an array with a column for each measurement of the angle. *Wander* is the variance that a random walk gains
in each symbol.
"""

import math

import numpy as np

from testbed.phy.modem.kernels import Reals, called_once, kernel

# Rows of a track. The caller fills the first three; angles are in turns and times in symbols.
TIME, MEASURED, VARIANCE, SMOOTHED = range(4)
_P00, _P01, _INVERSE, _INNOVATION = range(4, 8)
TRACK_ROWS = 8

_WANDER_FACTOR = 4.0
_HOPELESS_COST = 4.0  # once the cost is this far above the best so far, more wander will not lower it


@kernel
def filter_angle(track: Reals, wander: float, rate_variance: float, rate_wander: float) -> float:
    """Run forward, and return the cost (twice the negative log-likelihood) of these assumptions.

    The angle starts near 0 with a rate of variance `rate_variance`. Each gains its `wander` of variance a symbol.
    Measurements count modulo one turn.
    """
    angle = rate = p01 = cost = 0.0
    p00, p11, product, time = 0.1, rate_variance, 1.0, track[TIME, 0]
    for index in range(track.shape[1]):
        step, time = track[TIME, index] - time, track[TIME, index]
        angle += step * rate
        p00 += step * (2 * p01 + step * p11 + wander)
        p01 += step * p11
        p11 += step * rate_wander
        variance = track[VARIANCE, index]
        inverse = 1 / (p00 + variance)
        innovation = track[MEASURED, index] - angle
        innovation -= np.rint(innovation)
        track[SMOOTHED, index], track[_P00, index], track[_P01, index] = angle, p00, p01
        track[_INVERSE, index], track[_INNOVATION, index] = inverse, innovation
        angle += p00 * inverse * innovation
        rate += p01 * inverse * innovation
        p11 -= p01 * p01 * inverse
        kept = variance * inverse
        p00 *= kept
        p01 *= kept
        cost += innovation * innovation * inverse
        product *= kept
        if product < 1e-200:  # a logarithm at each step would double the time
            cost, product = cost - math.log(product), 1.0
    return cost - math.log(product)


@called_once
def likeliest_wander(track: Reals, least: float, steps: int, rate_variance: float, rate_wander: float) -> float:
    """The `wander` with which `filter_angle` explains the track best, of `steps` values that rise from `least`."""
    best, tried, least_cost = least, least, 1e300
    for _ in range(steps):
        cost = filter_angle(track, tried, rate_variance, rate_wander)
        if cost < least_cost:
            best, least_cost = tried, cost
        elif cost > least_cost + _HOPELESS_COST:
            break
        tried *= _WANDER_FACTOR
    return best


@kernel
def smooth_angle(track: Reals) -> None:
    """After `filter_angle`, run backward (Bryson-Frazier form) to leave the unwrapped angle in SMOOTHED."""
    pull = rate_pull = 0.0
    time = track[TIME, track.shape[1] - 1]
    for index in range(track.shape[1] - 1, -1, -1):
        rate_pull += (time - track[TIME, index]) * pull
        time, p00, p01 = track[TIME, index], track[_P00, index], track[_P01, index]
        pull += (track[_INNOVATION, index] - p00 * pull - p01 * rate_pull) * track[_INVERSE, index]
        track[SMOOTHED, index] += p00 * pull + p01 * rate_pull
