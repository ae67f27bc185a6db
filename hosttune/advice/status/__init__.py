"""`hosttune status`: what is read, and how it is drawn."""
