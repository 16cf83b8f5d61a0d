# Name stepwatch in benchmarks/requirements.txt, by the git URL or the path that you have it from.
name: performance

on:
  push:
    branches: [main, master]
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

jobs:
  gate:
    runs-on: ubuntu-latest # or your GPU runner
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install . pytest -r benchmarks/requirements.txt
      - name: Measure
        run: pytest benchmarks --stepwatch-json results.json
      # Restored this late, so that runs which overlap still add to each other's history.
      - uses: actions/cache/restore@v5
        with:
          path: history.jsonl
          key: performance-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: performance-
      - name: Gate
        env:
          ACCEPT: ${{ inputs.accept }}
        run: |
          # Hosted runners vary in CPU model. On a runner of your own, write flags=() instead.
          flags=(--hardware pool=hosted)
          if [ "$GATE" != enforce ]; then flags+=(--report-only); fi
          if [ "$GITHUB_EVENT_NAME" != pull_request ]; then flags+=(--record); fi
          if [ "$ACCEPT" = true ]; then flags+=(--accept); fi
          stepwatch gate results.json --history history.jsonl --html gate.html "${flags[@]}"
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        with:
          path: history.jsonl
          key: performance-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate.html
          overwrite: true
