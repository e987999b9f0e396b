"""The laboratory: unmodified code is run again and again, each time under a plan.

This room runs in the user's Python, and needs only the standard library. The parent's side, which
writes the plans and reads the logs, is `crimecheck.detection.lab`.

`server` imports the script's libraries once, and hands each plan to a fork. There `experiment`
runs the script from the top, compiled by `compiling`, which plants calls to these instruments:

- `roles` reads or sets the value of an expression at a line, and `predicting` evaluates a model,
  as it was seen in `calls` or in one of the usual `forms`;
- `readings` tells whether the run was given any measurements;
- `assertions` records the script's own checks, without raising them;
- `randomness` seeds every generator, lists the draws, and takes the noise off or changes it;
- `watching` logs and alters the values that the script computes, `nudging` changes a truth among
  them, and `swapping` evaluates its expressions again on other inputs.

`parts` finds the numbers in any value and puts others back. Plans and logs travel as `messages`.
"""
