"""`testbed.hidden_truth`. It has a module of its own because it loads the simulator, which real rigs open without."""

from sim.truth import hidden_truth

__all__ = ["hidden_truth"]
