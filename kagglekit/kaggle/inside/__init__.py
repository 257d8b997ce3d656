"""Scripts that a rehearsal runs where kagglekit is not installed. None of them imports it."""
