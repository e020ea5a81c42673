name: potato-xdist
description: Run your LLM evals with pytest, fail on a regression, and keep one comment on the pull request up to date.

# docs/guide/ci.md has the manual. No input is ever written into a script: each reaches it as a variable.
inputs:
  args:
    description: >-
      Arguments for pytest, or with `merge` for `potato-xdist merge`. Quote them as in a shell. Nothing is expanded.
    default: ""
  secrets:
    description: Names of the variables that the evals need, such as OPENAI_API_KEY. The job fails if one is empty.
    default: ""
  part:
    description: I/N, to run the I-th of N parts. A later job with `merge` gives the verdict.
    default: ""
  merge:
    description: The result of the parts' job, from `needs`. This job then merges the parts and gives the verdict.
    default: ""
  name:
    description: Keeps apart the caches, artifacts and comments of several gates in one workflow.
    default: evals
  public-cases:
    description: Set it to true if anyone may read your inputs and outputs. A public repository then keeps them too.
    default: "false"
  comment:
    description: Whether to comment on the pull request. It needs the permission to write to pull requests.
    default: "true"
  working-directory:
    description: The folder in which pytest runs.
    default: .

runs:
  using: composite
  steps:
    - name: Install potato-xdist
      shell: bash
      env:
        ACTION_INPUTS: ${{ toJSON(inputs) }}
      run: python "$GITHUB_ACTION_PATH/ci/action.py" install

    - name: Plan the job
      id: plan
      shell: bash
      env:
        ACTION_INPUTS: ${{ toJSON(inputs) }}
      run: python "$GITHUB_ACTION_PATH/ci/action.py" plan

    # A step is skipped if the plan leaves its key or name empty. No cache is needed for a verdict.
    - name: Restore the history
      if: steps.plan.outputs.history-key
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.plan.outputs.store }}/history
        key: ${{ steps.plan.outputs.history-key }}
        restore-keys: ${{ steps.plan.outputs.history-from }}

    - name: Restore the main branch's last green record
      if: steps.plan.outputs.before-from
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.plan.outputs.store }}/before
        key: ${{ steps.plan.outputs.before-from }}
        restore-keys: ${{ steps.plan.outputs.before-from }}

    - name: Restore the model's answers
      if: steps.plan.outputs.answers-key
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.plan.outputs.store }}/cache
        key: ${{ steps.plan.outputs.answers-key }}
        restore-keys: ${{ steps.plan.outputs.answers-from }}

    - name: Restore the last attempt's results
      if: steps.plan.outputs.results-from
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.plan.outputs.results }}
        key: ${{ steps.plan.outputs.results-key }}
        restore-keys: ${{ steps.plan.outputs.results-from }}

    - name: Download this part's earlier shards
      if: steps.plan.outputs.earlier-shards
      continue-on-error: true # without them, the part starts again
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ steps.plan.outputs.earlier-shards }}
        path: ${{ steps.plan.outputs.store }}/shards
        merge-multiple: true

    - name: Download every part's shards
      if: steps.plan.outputs.all-shards
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ steps.plan.outputs.all-shards }}
        path: ${{ steps.plan.outputs.store }}/shards

    - name: Run the evals
      id: evals
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: |
        # shellcheck source=/dev/null
        source "$GITHUB_ACTION_PATH/ci/action.sh"

    - name: Comment on the pull request
      if: always() && github.event_name == 'pull_request' && inputs.comment == 'true' && inputs.part == ''
      continue-on-error: true # a fork's token may not write
      shell: bash
      env:
        ACTION_INPUTS: ${{ toJSON(inputs) }}
        ACTION_TOKEN: ${{ github.token }}
      run: python "$GITHUB_ACTION_PATH/ci/action.py" comment

    - name: Upload the shards
      if: always() && steps.plan.outputs.shards-artifact
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.plan.outputs.shards-artifact }}
        path: ${{ steps.plan.outputs.store }}/shards
        retention-days: 3 # after that, use "Re-run all jobs"

    - name: Save the results for a retry
      if: always() && steps.plan.outputs.results-key && steps.evals.outcome != 'success'
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.plan.outputs.results }}
        key: ${{ steps.plan.outputs.results-key }}

    - name: Save the model's answers
      if: always() && steps.plan.outputs.answers-key
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.plan.outputs.store }}/cache
        key: ${{ steps.plan.outputs.answers-key }}

    - name: Save the history
      if: always() && steps.plan.outputs.history-key
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.plan.outputs.store }}/history
        key: ${{ steps.plan.outputs.history-key }}

    - name: Set the green record aside
      id: green
      if: steps.plan.outputs.before-key
      continue-on-error: true
      shell: bash
      env:
        ACTION_INPUTS: ${{ toJSON(inputs) }}
      run: python "$GITHUB_ACTION_PATH/ci/action.py" keep

    - name: Save the green record
      if: steps.green.outputs.is-kept
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.plan.outputs.store }}/before
        key: ${{ steps.plan.outputs.before-key }}

    - name: Upload the report and the record
      if: always() && steps.plan.outputs.report-artifact
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.plan.outputs.report-artifact }}
        path: |
          ${{ steps.plan.outputs.report }}
          ${{ steps.plan.outputs.store }}/experiments

    # A re-run of a part that died before its upload would otherwise be stood in for by its earlier attempt.
    - name: Require every part's job
      if: inputs.merge != '' && inputs.merge != 'success'
      shell: bash
      run: |
        echo "::error::The job of a part did not succeed, so the check is red."
        exit 1
