# Evals in one job. Copy to .github/workflows/evals.yml, and set the values under `env`.
# Add OPENAI_API_KEY to the repository's secrets, for Actions and for Dependabot. For another provider, rename it.
# It expects tests in evals/, their dependencies in requirements.txt, and thresholds in your pytest ini file.
# It fails without a committed baseline file. To make one, or to accept a drop:
#   pytest evals --potato-no-gate --potato-experiment=evals --potato-repeat=5
#   potato-xdist accept latest --to=evals/baseline.json
name: evals

on:
  pull_request:
  merge_group: # or a merge queue would wait for this check for ever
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
  # A reused answer takes as long as its call did. If no test measures time, add POTATO_EVAL_INSTANT_REPLAY: true.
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
          # Every commit, without old contents, so that a red run can name the files changed since the baseline.
          fetch-depth: 0
          filter: blob:none
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        run: pip install -r requirements.txt "$POTATO_XDIST"
      # The history holds only ids and scores, and changes no verdict. A pull request starts from main's.
      - uses: actions/cache/restore@v5
        continue-on-error: true
        with:
          path: eval_store/history
          key: eval-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: eval-history-
      # This cache holds prompts and answers, and a fork's pull request can read it. If they are public, drop the
      # repository's test from both steps.
      - uses: actions/cache/restore@v5
        if: github.event.repository.private
        with:
          path: eval_store/cache
          key: model-calls-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: model-calls-
      # Without the key this fails, since a skipped check would count as passed.
      - name: Run and gate
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          if [ -z "$OPENAI_API_KEY" ]; then
            echo "::error::No evals ran: the secret OPENAI_API_KEY is not set. A pull request from a fork gets no" \
              "secrets, so review it and push its commits to a branch of this repository."
            exit 1
          fi
          trap 'cp "$GITHUB_STEP_SUMMARY" "$RUNNER_TEMP/evals.md"' EXIT
          pytest evals --potato-concurrency=16 --potato-report=report.html
      # It holds what the job summary does: no inputs or outputs. If it may not comment, that changes no verdict.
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
      - uses: actions/cache/save@v5
        if: always()
        continue-on-error: true
        with:
          path: eval_store/history
          key: eval-history-${{ github.run_id }}-${{ github.run_attempt }}
      # Unlike the job summary, these hold every input and output, and whoever can read the repository can
      # download them. The log quotes the worst cases too. If your cases are public, shorten `if` to always().
      - uses: actions/upload-artifact@v7
        if: always() && github.event.repository.private
        with:
          name: report-attempt-${{ github.run_attempt }}
          path: |
            report.html
            eval_store/experiments
