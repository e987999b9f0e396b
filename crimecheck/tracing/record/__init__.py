"""Recording a run: from the user's source to a tape.

`importing` picks out the user's own files, and `rewriting` and `expressions` turn each operation
and call in them into a call of a hook. The hooks (`hooks`, `call_hooks`, `loop_hooks`) compute what
the original would have, and have the `recorder` add a *node* to the *tape*: the value, its *site*
in the source, and the nodes that it came from. Calls and loops open *spans*, which say where on the
tape they ran.

A function or a loop is a *region*, and exists twice: traced, and as it was written. The hooks
switch to the second when they have seen enough, so a long loop costs little. A library is never
rewritten. Its call is one node, and a `watch` keeps a sample of what ran inside. A sampled call
(`library_calls`) can be made again, with the `parts` that its objects had then.

`probing` lets the rules call a function again after the run, within `time_limits`. `draws` knows
random numbers, `compilers` hands Numba the code without its hooks, and `typo` plants the error of
`--prove`.
"""
