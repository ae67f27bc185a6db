"""One file divides a host's CPU into lanes; a reconciler derives the rest."""

__version__ = "0.2.0"
