"""`keep_below` and `busy` on one machine: what can be held, what is read, and what was chosen."""
