"""The pass and what surrounds it: the pause, the log, metrics, the daemon."""
