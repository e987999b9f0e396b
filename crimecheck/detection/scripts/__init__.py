"""The audit of unmodified code: scripts, notebooks and tests.

`targets` tells from a file's text which of those it is. `launch` runs it in a protected child
process (`tracing.process`), which traces it and sends back reports as JSON. `reports` turns each
into evidence for the judge, and `typo_test` adds what `--prove` shows. `audit` strings these
together as `cc.audit_script`, which returns the `ScriptAudit` of `result`.
"""
