from .link_model import LinkModel as LinkModel
from .standard import load_model as load_model
