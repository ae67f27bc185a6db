"""The systemd units on disk, and starting them."""
