"""Passes in a loop, and what wakes it early."""
