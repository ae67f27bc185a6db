"""Finds core lists, caps and GPU limits that are written down outside the config.

`files` lists what to read and `kinds` tells what each file is. A reader in `formats` then notes, in
a `Scan`, every value that reaches a setting and every variable. `links` joins the variables of
several files, `expansion` works out which values are literals, and `findings` words them. `limits`
bounds the time and memory of it all.

A new command is a row in `command_table`, a kernel file a row in `file_table`, and a key or a
variable a row in `settings`.

The command calls `project.lint`. Other advisers import only `setters`.
"""
