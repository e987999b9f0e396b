site_name: crimecheck
strict: true
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
exclude_docs: |
  *.py
  *.toml
hooks: [docs/site_hooks.py]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - concepts.md
  - glossary.md
  - Test a solver:
      - stress.md
      - scenarios.md
      - simulators.md
      - estimates.md
      - pytest.md
      - variance-reduction.md
  - Review a claim:
      - auditing.md
      - lifting.md
      - audit-safety.md
      - verifying.md
  - Benchmark and publish:
      - ranking.md
      - nightly.md
      - reports.md
  - Explain a bias:
      - discrepancy.md
      - doses.md
  - Measured data:
      - anchor.md
      - calibration.md
      - tables.md
  - Built in:
      - gallery.md
      - ring.md
      - least-squares.md
      - field-solvers.md
      - bayesian.md
  - Reference:
      - reference.md
      - api.md
      - commands.md
      - limits.md
      - benchmarks.md
      - internals.md
