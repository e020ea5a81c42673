# Evals in one job. Copy to .github/workflows/evals.yml, and set the two values under `env`.
# It expects your tests in evals/, their dependencies in requirements.txt, and thresholds in your pytest ini file.
name: evals

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  POTATO_XDIST: ./vendor/potato-xdist # a path in your repository, or a git+https:// URL
  POTATO_EVAL_EXPERIMENT: evals

jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        run: pip install -r requirements.txt "$POTATO_XDIST"
      - name: Run and gate
        run: pytest evals -n auto --potato-report=eval_store/report.html
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: record-attempt-${{ github.run_attempt }}
          path: eval_store
