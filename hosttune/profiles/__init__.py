"""Which profiles are on at a moment, and the config that they make. Imported only for profiles."""
