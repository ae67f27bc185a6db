"""Closes the gap between wanted values and the host: compare, guard, record, write, read back."""
