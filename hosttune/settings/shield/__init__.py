"""The kind `shield`: whatever belongs to no lane stays off the exclusive ones.

It uses no cpuset partitions, which would take a lane's CPUs from every tenant that runs outside the
lane's slice. Units are pinned through systemd, so that the pin outlasts a restart. The cgroups of
containers and VMs are written directly, so that what Docker and libvirt store never changes.
tenants/direct_pins.py says how those pins meet a reload.
"""
