from .channel.meter import ChannelMeter as ChannelMeter
from .frame_link import FrameLink as FrameLink
from .power_meter import PowerMeter as PowerMeter
from .trains import Tally as Tally
from .trains import Train as Train
