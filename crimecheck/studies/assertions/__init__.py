"""`cc.assert_no_crime` and `cc.assert_recovers`: gates for a test suite.

`api` reads the arguments into `limits.Demands`, has `budget` say what they need, and audits.
`sequential.SequentialTest` then takes one replicate after another from `fits`, until each of its
tests is settled:

- `bias`: the bias, the parts of it that follow a drawn truth, and a field's error;
- `coverage` and `widths`: the intervals;
- `metrics`: the scenario's own scores.

`bounds` has the statistics that let these be looked at after every fit. Before a pass, `stress`
looks for rare wild fits, `suspects` for drawn truths at which they recur, and `history` for answers
that depend on earlier fits. `result` holds what was found, and `causes` explains it. `context`
carries settings and verdicts to and from pytest.
"""
