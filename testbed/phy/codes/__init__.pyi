from .code import Code as Code
from .ldpc import LdpcCode as LdpcCode
from .loading import CODE_NAMES as CODE_NAMES
from .loading import load_code as load_code
