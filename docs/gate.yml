name: performance

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      accept:
        description: Make this run's slowdowns the new baseline
        type: boolean

env:
  GATE: report # change to "enforce" once the reports look right

permissions:
  contents: read

# Runs on main take turns, so that each adds to the last one's history.
concurrency: performance-${{ github.ref }}

jobs:
  gate:
    runs-on: ubuntu-latest # or your GPU runner
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          STEPWATCH_URL: ${{ vars.STEPWATCH_URL }} # the git URL that you got stepwatch from
        run: pip install . pytest "git+$STEPWATCH_URL"
      - uses: actions/cache/restore@v4
        with:
          path: history.jsonl
          key: performance-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: performance-
      - name: Measure
        run: pytest benchmarks --stepwatch-json results.json
      - name: Gate
        env:
          ACCEPT: ${{ inputs.accept }}
        run: |
          flags=()
          if [ "$GATE" != enforce ]; then flags+=(--report-only); fi
          if [ "$GITHUB_REF" = refs/heads/main ]; then flags+=(--record); fi
          if [ "$ACCEPT" = true ]; then flags+=(--accept); fi
          stepwatch gate results.json --history history.jsonl --html gate.html "${flags[@]}"
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && github.ref == 'refs/heads/main' }}
        with:
          path: history.jsonl
          key: performance-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate.html
