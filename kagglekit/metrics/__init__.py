"""Competition metrics."""

from kagglekit.metrics.events import event_based, segment_based
from kagglekit.metrics.rows import class_auc, class_rates, confusion, macro_auc, map_at_k

__all__ = [
    "class_auc",
    "class_rates",
    "confusion",
    "event_based",
    "macro_auc",
    "map_at_k",
    "segment_based",
]
