"""Nodes that host named devices, and the coordinator's side of them, over ZeroMQ."""
