from .compiling import compile_model as compile_model
from .error_rate import SymbolErrors as SymbolErrors
from .error_rate import symbol_error_rate as symbol_error_rate
from .impairments import Impairments as Impairments
from .link_model import LinkModel as LinkModel
from .standard import load_model as load_model
from .training import TrainingDiverged as TrainingDiverged
from .training import train_model as train_model
