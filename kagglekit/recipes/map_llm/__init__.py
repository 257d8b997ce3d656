"""MAP: the misconception in a student's explanation, or any text's label. See docs/map-llm.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
