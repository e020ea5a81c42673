# Copy to .github/workflows/evals.yml. OWNER/potato-xdist@REF is where you get potato-xdist, and its commit.
name: evals
on:
  pull_request:
  merge_group: # or a merge queue would wait for this check for ever
  push: {branches: [main]}
permissions:
  contents: read
  pull-requests: write # for the comment
jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6 # with every commit, so that a red run can name the changed files
        with: {persist-credentials: false, fetch-depth: 0, filter: "blob:none"}
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - run: pip install -r requirements.txt
      - uses: OWNER/potato-xdist@REF
        if: ${{ !cancelled() }} # so that a failed install leaves no green comment
        with:
          args: evals --potato-concurrency=16
          secrets: OPENAI_API_KEY
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
