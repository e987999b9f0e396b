"""Which solver is best, and would the inverse crime have picked another?

`api` checks the arguments. For each scenario, `contest` runs every solver on the same data, and on
its twin. `criteria` turns the outcomes into a term for each replicate, `evidence` says whether one
solver's lead over another is more than chance, and `standings` makes ranks of those answers.
`result` holds the tables and `text` words them. `differences` gives the same comparison to sweeps.
"""
