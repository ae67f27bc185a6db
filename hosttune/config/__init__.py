"""YAML -> frozen Config. Knows no machine."""

DEFAULT_CONFIG = "/etc/hosttune/hosttune.yaml"
CONFIG_VARIABLE = "HOSTTUNE_CONFIG"
