"""What should be. It reads and writes nothing."""
