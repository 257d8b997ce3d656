"""Scripts that run in environments of their own, where kagglekit cannot be imported."""
