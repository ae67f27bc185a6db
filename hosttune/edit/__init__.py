"""`hosttune edit`: the config is changed in a copy, which replaces it only once it is accepted."""
