"""The kind `disks`: limits on how fast a lane reads and writes."""
