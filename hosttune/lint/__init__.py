"""Finds core lists, caps and GPU limits that are written down outside the config.

`files` lists what to read and `kinds` tells what each file is. A reader in `formats` then notes, in
a `Scan`, every value that reaches a setting and every variable. `expansion` works out which of
those values are literals, and `findings` words them. `limits` bounds the time and memory of it all.

The command calls `project.lint`. Other advisers import only `setters`.
"""
