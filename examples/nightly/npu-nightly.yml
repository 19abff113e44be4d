# Copy to .github/workflows/ of the repository that holds the three matrices of `npumatrix init`. The runner needs uv.
# Known failures go in waivers.toml beside them: see `npumatrix waive`.
name: NPU nightly

on:
  schedule:
    - cron: "17 18 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: npu-nightly
  cancel-in-progress: false

jobs:
  matrix:
    runs-on: [self-hosted, linux]
    # The budget below ends the run. This limit is only for a host that hangs.
    timeout-minutes: 420
    env:
      # Where npumatrix comes from: this checkout, a wheel, or git+URL.
      NPUMATRIX: .
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Install npumatrix
        run: |
          uv venv --quiet --clear "$RUNNER_TEMP/npumatrix"
          uv pip install --quiet --python "$RUNNER_TEMP/npumatrix" "$NPUMATRIX"
          echo "$RUNNER_TEMP/npumatrix/bin" >> "$GITHUB_PATH"
          # Outside the workspace, which is wiped, so that each night knows what the last one left out.
          echo "RESULTS=$HOME/npumatrix-results" >> "$GITHUB_ENV"
          if [ -f waivers.toml ]; then echo "WAIVERS=--waivers=waivers.toml" >> "$GITHUB_ENV"; fi
          echo "LAST_NIGHT=$(readlink -e "$HOME/npumatrix-results/latest")" >> "$GITHUB_ENV"

      - name: Run the matrix
        run: exec npumatrix run -c nightly.toml --device npu --budget 6h --triage --results "$RESULTS" $WAIVERS

      - name: Summarise
        id: tonight
        if: always()
        run: |
          tonight=$(readlink -e "$RESULTS/latest")
          # If the run never started, last night's table must not stand in for it.
          test "$tonight" != "$LAST_NIGHT"
          echo "folder=$tonight" >> "$GITHUB_OUTPUT"
          npumatrix report "$tonight" --format markdown > "$RUNNER_TEMP/summary.md" || true
          head -c 900000 "$RUNNER_TEMP/summary.md" >> "$GITHUB_STEP_SUMMARY"

      - name: Compare with the previous night
        if: always() && steps.tonight.outputs.folder != '' && env.LAST_NIGHT != ''
        run: npumatrix diff previous latest -c nightly.toml --results "$RESULTS" $WAIVERS --format markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the results
        if: always() && steps.tonight.outputs.folder != ''
        uses: actions/upload-artifact@v4
        with:
          name: npumatrix-results
          path: ${{ steps.tonight.outputs.folder }}

      - name: Remove old runs
        if: always()
        run: npumatrix prune -c nightly.toml --keep 60 --results "$RESULTS"
