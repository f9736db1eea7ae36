"""The contract suite: what every device must do, checked on the devices of any rig."""
