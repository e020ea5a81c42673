# Evals split over jobs, and compared with main's last green run. Make `verdict` the required check.
# Copy to .github/workflows/evals.yml, and set the three values under `env`.
# It expects your tests in evals/, their dependencies in requirements.txt, and thresholds in your pytest ini file.
name: evals

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch: # skips the comparison: run it on main to accept a drop as the new baseline

permissions:
  contents: read

env:
  POTATO_XDIST: ./vendor/potato-xdist # a path in your repository, or a git+https:// URL
  POTATO_EVAL_EXPERIMENT: evals
  NO_REGRESSION: correct # the key that must not drop

jobs:
  part:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        part: [1, 2, 3]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        run: pip install -r requirements.txt "$POTATO_XDIST"
      - name: Run this part
        env:
          SHARD: ${{ matrix.part }}/${{ strategy.job-total }}
        run: pytest evals -n auto --potato-shard="$SHARD"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          # "Re-run failed jobs" adds an artifact, and merge takes each part's latest attempt.
          name: shards-${{ matrix.part }}-attempt-${{ github.run_attempt }}
          path: eval_store/shards

  verdict:
    needs: part
    if: always() # a skipped required check would count as passed
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # to fetch the baseline
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        run: pip install "$POTATO_XDIST"
      - uses: actions/download-artifact@v8
        with:
          pattern: shards-*
          path: shards
      - name: Fetch the records of main's last green run
        if: github.event_name != 'workflow_dispatch'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          run=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch main --status success --json databaseId,event \
            --jq 'map(select(.event != "pull_request"))[0].databaseId // empty')
          artifact=""
          if [ -n "$run" ]; then
            artifact=$(gh api "repos/$GITHUB_REPOSITORY/actions/runs/$run/artifacts?per_page=100" \
              --jq '.artifacts | map(select((.name | startswith("record-")) and (.expired | not))) | max_by(.id).name // empty')
          fi
          if [ -z "$artifact" ]; then
            echo "::notice::main has no recorded run yet, so only the thresholds apply"
            exit 0
          fi
          gh run download "$run" --name "$artifact" --dir eval_store/experiments
          # Twenty runs make a trend, and keep the artifact from growing for ever.
          find eval_store/experiments -name '*.json' | sort -V | head -n -20 | xargs -r rm
      - name: Merge and gate
        run: |
          compare=()
          if [ -d eval_store/experiments ]; then
            compare=(--baseline=latest --no-regression="$NO_REGRESSION")
          fi
          potato-xdist merge shards --report=report.html "${compare[@]}"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: record-attempt-${{ github.run_attempt }}
          path: eval_store/experiments
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: report-attempt-${{ github.run_attempt }}
          path: report.html
      - name: Require every part's job
        # A re-run that died before its upload would otherwise be stood in for by its earlier attempt.
        env:
          PARTS: ${{ needs.part.result }}
        run: test "$PARTS" = success
