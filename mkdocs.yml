site_name: crimecheck
strict: true
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
extra_css: [style.css]
exclude_docs: |
  *.py
  *.toml
hooks: [docs/site_hooks.py]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start:
      - Home: index.md
      - Tutorial: tutorial.md
      - concepts.md
      - glossary.md
  - Test your solver:
      - stress.md
      - scenarios.md
      - estimates.md
      - simulators.md
      - pytest.md
      - variance-reduction.md
      - discrepancy.md
      - How much error it can take: doses.md
  - Review others' work:
      - auditing.md
      - lifting.md
      - audit-safety.md
      - verifying.md
  - Benchmark and publish:
      - ranking.md
      - nightly.md
      - reports.md
  - Work with measured data:
      - anchor.md
      - calibration.md
      - tables.md
  - Use what is built in:
      - gallery.md
      - ring.md
      - least-squares.md
      - field-solvers.md
      - Bayesian fits: bayesian.md
  - Reference:
      - reference.md
      - api.md
      - commands.md
      - formats.md
      - limits.md
      - Measured figures: benchmarks.md
      - internals.md
