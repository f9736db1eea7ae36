"""What every measurement shares: holding the radios, gain control, reading a tone, and judging the panel's effect.

It works on any devices of the contract. Calibration's routines use it directly, and `testbed.measure` through nodes.
"""
