# Evals split over jobs. Copy to .github/workflows/split-evals.yml, and make `verdict` the required check.
# OWNER/potato-xdist@REF is where you get potato-xdist, and its commit.
# The parts upload every input and output, and whoever can read the repository can download them.
# So don't split a run of private cases in a public repository.
name: split evals
on:
  pull_request:
  merge_group: # or a merge queue would wait for this check for ever
  push: {branches: [main]}
permissions:
  contents: read
jobs:
  part:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        part: [1, 2, 3]
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - run: pip install -r requirements.txt
      - uses: OWNER/potato-xdist@REF
        with:
          args: evals --potato-concurrency=16
          part: ${{ matrix.part }}/${{ strategy.job-total }}
          secrets: OPENAI_API_KEY
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
  verdict:
    needs: part
    if: always() # a skipped required check would count as passed
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v6 # with every commit, so that a red run can name the changed files
        with: {persist-credentials: false, fetch-depth: 0, filter: "blob:none"}
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - uses: OWNER/potato-xdist@REF
        with:
          merge: ${{ needs.part.result }}
