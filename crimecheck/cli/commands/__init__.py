"""One file for each command. Each imports its work only when it runs, so `--help` stays quick.

A file holds a function named `command`, which turns options into one call of the library and
returns a `Reply`. Its docstring is the command's help. To add a command, write such a file and list
its name in `app.GROUPS`.
"""
