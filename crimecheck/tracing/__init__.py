"""Auditing code as it is: watch it run once, and then work out what it validated.

The work passes through four rooms, each of which imports only those after it:

    process/   runs the user's files in a child process, and writes the report
    rules/     propose inversions, which one common check confirms
    query/     questions about a finished run: what is noise, what met what, what would change if
    record/    rewrites the user's source, so that a run leaves a tape

Five words are used throughout, and are defined in `record/tape.py`:

    tape     the record of one run: all its nodes in order, and its spans
    node     one value, with the operation and the earlier nodes that gave it
    span     a stretch of the tape: one call, or one loop from its first turn to its last
    site     a place in the source, such as one `+`; a site in a loop gives many nodes
    region   a function or a loop of the source, which can run traced or at full speed

Standard library only, from Python 3.9: this also runs in other people's environments. NumPy is the
audited process's own, and `values.py` alone knows the arrays of other libraries.
"""
