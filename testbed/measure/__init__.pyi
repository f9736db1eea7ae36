from .channel.meter import ChannelMeter as ChannelMeter
from .element_maps import ElementMaps as ElementMaps
from .element_maps import map_elements as map_elements
from .frame_cycle import FrameCycle as FrameCycle
from .frame_link import FrameLink as FrameLink
from .power_meter import PowerMeter as PowerMeter
from .tally import Tally as Tally
