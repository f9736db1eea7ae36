"""Search methods against the true optimum of simulated rooms."""
