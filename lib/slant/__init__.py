"""Find where a language model keeps a stereotype, and test whether the finding is real.

The names in `__init__.pyi` are the stable interface. They are imported on first use, so that the
command line starts without waiting for PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
