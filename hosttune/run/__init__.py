"""`hosttune run`: moving this process into a lane."""
