"""The tx, rx and ris nodes, and the coordinator's side of them, over ZeroMQ."""
