"""Link models as they are deployed: the encoder and decoder that a modem carries."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
