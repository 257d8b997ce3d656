"""The scripts that people write in kagglekit's place. None imports it, or checks its input."""
