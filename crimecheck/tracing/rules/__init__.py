"""From a finished tape to evidence: rules propose inversions, and one common check confirms them.

`examination` holds the ordered table of rules, and runs it. A rule's file opens with the small
script that it recognises, what it concludes, and whether it can clear. It picks nodes or spans of
the tape, and turns some into an `Inversion`, which then passes through:

    confirmation     the role gate and the control run, for every rule alike; and with them the
                     tables of `doubts` about `agreements`, `discrepancies` and `preparation`
    turns            the other turns of its loops: repeats, or turns that nobody examined
    sharing, leaks   which code or operator served both sides; whether the truth reached the solver

Last, `unread` looks for signs of a validation that no rule could read, `golden` for expected values
that are the code's own output, and `handover` names the candidate roles for whoever must go on.
"""
