"""What can belong to a lane: a file for each source of tenants, and which lane each has."""
