"""Train speech and language models in PyTorch.

The names that `__init__.pyi` lists load on first use, so that `elocute.loss` and `elocute --help`
import none of them. `elocute.extend` has the classes from which users make their own components.
"""

import lazy_loader

__version__ = "0.3.0.dev0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
