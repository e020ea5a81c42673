# Evals split over jobs. Copy to .github/workflows/split-evals.yml, and set the values under `env`.
# Make `verdict` the required check.
# It expects tests in evals/, their dependencies in requirements.txt, and thresholds in your pytest ini file.
# It fails without a committed baseline file. To make one, or to accept a drop:
#   pytest evals --potato-no-gate --potato-experiment=evals
#   potato-xdist accept latest --to=evals/baseline.json
name: split evals

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  POTATO_XDIST: ./vendor/potato-xdist # a path in your repository, or a git+https:// URL
  POTATO_EVAL_EXPERIMENT: evals
  POTATO_EVAL_BASELINE: evals/baseline.json
  POTATO_EVAL_NO_REGRESSION: correct # the key that must not drop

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
        run: pytest evals -n auto --potato-shard=${{ matrix.part }}/${{ strategy.job-total }}
      # Shards hold every input and output, and whoever can read the repository can download them.
      # `verdict` needs them, so don't split a run of private cases in a public repository.
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          # "Re-run failed jobs" adds an artifact, and merge takes each part's latest attempt.
          name: shards-${{ matrix.part }}-attempt-${{ github.run_attempt }}
          path: eval_store/shards
          retention-days: 3 # after that, use "Re-run all jobs"

  verdict:
    needs: part
    if: always() # a skipped required check would count as passed
    runs-on: ubuntu-latest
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
      - name: Merge and gate
        run: potato-xdist merge shards --report=report.html
      # Unlike the job summary, these hold every input and output, and whoever can read the repository can
      # download them. The log quotes the worst cases too. If your cases are public, shorten `if` to always().
      - uses: actions/upload-artifact@v7
        if: always() && github.event.repository.private
        with:
          name: report-attempt-${{ github.run_attempt }}
          path: |
            report.html
            eval_store/experiments
      - name: Require every part's job
        # A re-run that died before its upload would otherwise be stood in for by its earlier attempt.
        env:
          PARTS: ${{ needs.part.result }}
        run: test "$PARTS" = success
