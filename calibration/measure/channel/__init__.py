"""The complex channel of each pattern from free-running radios, by switching the panel during a capture.

`link.ChannelLink` is the way in. From `blocks` to `showings`, the modules work beside the receiver.
"""
