from .code import Code as Code
from .error_rate import packet_error_rate as packet_error_rate
from .ldpc import LdpcCode as LdpcCode
from .loading import CODE_NAMES as CODE_NAMES
from .loading import load_code as load_code
