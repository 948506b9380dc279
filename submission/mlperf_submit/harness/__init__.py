"""Drives a server with LoadGen. `launch` starts a run's process, and `__main__` is that process."""
