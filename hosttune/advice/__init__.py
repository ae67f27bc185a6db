"""The commands that look and advise. A pass imports none of them."""
