"""Lists of sound events: data frames with onset and offset in seconds, label, and maybe file."""

from kagglekit.events.frames import from_frames, to_frames
from kagglekit.events.reading import read
from kagglekit.events.writing import write

__all__ = ["from_frames", "read", "to_frames", "write"]
