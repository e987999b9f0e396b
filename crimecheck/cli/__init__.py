"""The command line: a thin layer that turns words into calls, and results into text.

`app` lists the commands, one file each under `commands/`. A command takes the shared `options`,
makes one call of the Python interface and returns a `Reply`. `command` wraps them all alike: it
fills in the settings, guards the outputs, and has `output` print the reply or the error.
"""
