# Evals in one job. Copy to .github/workflows/evals.yml, and set the values under `env`.
# It expects tests in evals/, their dependencies in requirements.txt, and thresholds in your pytest ini file.
# It fails without a committed baseline file. To make one, or to accept a drop:
#   pytest evals --potato-no-gate --potato-experiment=evals --potato-repeat=5
#   potato-xdist accept latest --to=evals/baseline.json
name: evals

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  POTATO_XDIST: ./vendor/potato-xdist[calls] # a path in your repository, or "potato-xdist[calls] @ git+https://..."
  POTATO_EVAL_EXPERIMENT: evals
  POTATO_EVAL_BASELINE: evals/baseline.json
  POTATO_EVAL_NO_REGRESSION: correct # the key that must not drop
  POTATO_EVAL_BUDGET: 2000000tokens # or US dollars, as in 5
  # A pull request pays only for the requests that it changes. main calls the model afresh, and fills the cache.
  POTATO_EVAL_CALLS: ${{ github.event_name == 'push' && 'refresh' || 'reuse' }}

jobs:
  evals:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        run: pip install -r requirements.txt "$POTATO_XDIST"
      # The cache holds prompts and answers, and a fork's pull request can read it. If they are public, drop the
      # repository's test from both steps.
      - uses: actions/cache/restore@v5
        if: github.event.repository.private
        with:
          path: eval_store/cache
          key: model-calls-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: model-calls-
      - name: Run and gate
        run: |
          trap 'cp "$GITHUB_STEP_SUMMARY" "$RUNNER_TEMP/evals.md"' EXIT
          pytest evals -n auto --potato-report=report.html
      # It holds what the job summary does: no inputs or outputs. A fork's pull request may not comment, which changes
      # no verdict.
      - name: Comment on the pull request
        if: always() && github.event_name == 'pull_request'
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          export MARK="<!-- potato-xdist: $GITHUB_WORKFLOW -->"
          summary="$RUNNER_TEMP/evals.md" issues="repos/$GITHUB_REPOSITORY/issues"
          test -s "$summary" || echo "## The evals have no summary. See the job's log." > "$summary"
          body=$(echo "$MARK"; cat "$summary")
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          ids=$(gh api --paginate "$issues/$PULL_REQUEST/comments" --jq "$ours")
          if [ -n "$ids" ]; then
            gh api --silent --method PATCH "$issues/comments/${ids%%[!0-9]*}" --raw-field body="$body"
          else
            gh api --silent --method POST "$issues/$PULL_REQUEST/comments" --raw-field body="$body"
          fi
      - uses: actions/cache/save@v5
        if: always() && github.event.repository.private
        with:
          path: eval_store/cache
          key: model-calls-${{ github.run_id }}-${{ github.run_attempt }}
      # Unlike the job summary, these hold every input and output, and whoever can read the repository can
      # download them. The log quotes the worst cases too. If your cases are public, shorten `if` to always().
      - uses: actions/upload-artifact@v7
        if: always() && github.event.repository.private
        with:
          name: report-attempt-${{ github.run_attempt }}
          path: |
            report.html
            eval_store/experiments
