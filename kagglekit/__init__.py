"""From raw Kaggle competition files to a submission that finishes in time.

The names in __init__.pyi load on first use, so that importing kagglekit does not import torch.
"""

import lazy_loader

__version__ = "0.2.0.dev0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
