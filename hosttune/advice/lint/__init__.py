"""Finds core lists, caps and GPU limits that are written down outside the config.

`files` lists what to read and `kinds` tells what each file is. A reader in `formats` then notes, in
a `Scan`, every value that reaches a setting and every variable. `links` joins the variables of
several files, `expansion` works out which values are literals, and `findings` words them. `limits`
bounds the size of each file and the time spent on it.

A new command or kernel file is a row in `tables`, and a key or a variable a row in `settings`.

The command calls `project.lint`. Other advisers import only `setters`.
"""
