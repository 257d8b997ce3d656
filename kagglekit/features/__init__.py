"""Features of sound, as torch modules from (..., time) to (..., bins, frames) or (..., bins)."""

from kagglekit.features.cqt import CQT
from kagglekit.features.mel import LogMel, Mel, deltas, power_to_db
from kagglekit.features.mfcc import MFCC, Cepstra
from kagglekit.features.welch import Welch

__all__ = ["CQT", "MFCC", "Cepstra", "LogMel", "Mel", "Welch", "deltas", "power_to_db"]
