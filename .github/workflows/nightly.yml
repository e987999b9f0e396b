# To use this in your project, change SCENARIOS and the install step. Then start it once by hand,
# with "pin" ticked: nothing else ever makes a baseline.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      pin:
        description: Accept tonight's scores as the new baseline
        type: boolean
        default: false

permissions:
  contents: read

concurrency: nightly # one at a time, since each adds to the store of the last

env:
  SCENARIOS: "*"

jobs:
  benchmark:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: python -m pip install .

      - name: Fetch the store
        uses: actions/cache/restore@v4
        with:
          path: runs.db* # with its journal, if it was killed in mid-write
          key: crimecheck-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: crimecheck-

      # Without this, a cache that GitHub has evicted would make tonight's faults the baseline.
      - name: Require the history
        id: history
        if: ${{ !inputs.pin && hashFiles('runs.db') == '' }}
        run: |
          echo "::error::The store could not be restored, so there is no baseline to compare with." \
            "Run this workflow by hand with 'pin' ticked to start a new history."
          exit 1

      - name: Run and check
        timeout-minutes: 220 # so that a run cut short is still saved, and resumes tomorrow
        run: crimecheck run "$SCENARIOS" --store runs.db --check --jobs -1 --junit check.xml

      - name: Pin the baseline
        if: ${{ !cancelled() && inputs.pin }}
        run: |
          crimecheck pin runs.db
          echo "A new baseline was pinned, so nothing was compared." >> "$GITHUB_STEP_SUMMARY"

      - name: Compare with the baseline
        if: ${{ !cancelled() && !inputs.pin && steps.history.outcome == 'skipped' }}
        run: |
          status=0
          # By name, so that a store with no baseline is an error.
          crimecheck compare runs.db@baseline runs.db --junit compare.xml --markdown compare.md || status=$?
          if [ -f compare.md ]; then cat compare.md >> "$GITHUB_STEP_SUMMARY"; fi
          # Slow scenarios have too few replicates to prove that nothing has changed.
          if [ "$status" = 3 ]; then echo "::warning::Some scores are undecided."; else exit "$status"; fi

      - name: Draw the scores over time
        if: ${{ !cancelled() && hashFiles('runs.db') != '' }}
        run: crimecheck report runs.db --output report.html

      - name: Keep the store
        if: ${{ always() && hashFiles('runs.db') != '' }}
        uses: actions/cache/save@v4
        with:
          path: runs.db*
          key: crimecheck-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v4
        if: ${{ always() }}
        with:
          name: nightly
          path: |
            runs.db*
            report.html
            check.xml
            compare.xml
