"""Finds what defeats or undoes the config on a host. It only reads.

`checks` lists the checks and runs them over one `Exam`, which reads each fact once. The other
modules hold the checks, a topic each.
"""
