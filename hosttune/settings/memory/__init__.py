"""The kind `memory`: a ceiling on the memory of a lane's slice."""
