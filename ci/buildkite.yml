# Copy to .buildkite/pipeline.yml, and set the two values under `env`. The agents need Python 3.11 or later.
# The run id is BUILDKITE_BUILD_ID, the commit BUILDKITE_COMMIT and the attempt BUILDKITE_RETRY_COUNT;
# potato-xdist reads them by itself. $$ leaves a variable for the job's shell.
env:
  POTATO_XDIST: ./vendor/potato-xdist # a path in your repository, or a git+https:// URL
  POTATO_EVAL_EXPERIMENT: evals

steps:
  - label: part
    key: part
    parallelism: 3
    # BUILDKITE_PARALLEL_JOB counts from 0.
    command: |
      python3 -m venv .venv && . .venv/bin/activate
      pip install -r requirements.txt "$$POTATO_XDIST"
      pytest evals -n auto --potato-shard="$$((BUILDKITE_PARALLEL_JOB + 1))/$$BUILDKITE_PARALLEL_JOB_COUNT"
    artifact_paths: eval_store/shards/*.jsonl

  - label: verdict
    depends_on: part
    allow_dependency_failure: true
    command: |
      python3 -m venv .venv && . .venv/bin/activate
      pip install "$$POTATO_XDIST"
      buildkite-agent artifact download "eval_store/shards/*.jsonl" .
      status=0
      potato-xdist merge --report=report.html --report=report.md || status=$$?
      buildkite-agent annotate --context evals < report.md
      exit "$$status"
    artifact_paths:
      - report.html
      - eval_store/experiments/*.json
