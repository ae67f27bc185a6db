"""A folder for each kind of setting. `hosttune/kinds.py` lists them."""
