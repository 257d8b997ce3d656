"""Kaggle and Colab: where things are, and the way from a run to a submission."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
