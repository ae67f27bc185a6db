"""The kind `memory`: ceilings on the memory of a lane, and reservations of it."""
