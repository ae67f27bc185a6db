"""Which profiles are on at a moment, and why."""
