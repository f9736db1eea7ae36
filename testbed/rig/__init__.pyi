from .rig import Rig as Rig
from .rig import open_rig as open_rig
from .settings import RigSettings as RigSettings
from .settings import load_rig as load_rig
