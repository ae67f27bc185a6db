"""The kind `cache`: ceilings on the L3 cache and the memory bandwidth that a lane's CPUs use."""
