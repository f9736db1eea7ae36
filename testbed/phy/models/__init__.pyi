from .error_rate import SymbolErrors as SymbolErrors
from .error_rate import symbol_error_rate as symbol_error_rate
from .link_model import LinkModel as LinkModel
from .standard import load_model as load_model
