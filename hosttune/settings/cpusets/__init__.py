"""The kinds `containers`, `units` and `vms`: tenants on their lanes' CPUs and memory nodes."""
