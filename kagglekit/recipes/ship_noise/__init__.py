"""Ship types from hydrophone sound, with few labels. See docs/ship-noise.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
