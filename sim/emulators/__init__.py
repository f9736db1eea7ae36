"""Stand-ins that speak the real devices' wire protocols, faults included, on a simulated air."""
