# Copy to .buildkite/pipeline.yml, and set POTATO_XDIST. The agents need Python 3.11 or later.
# Add OPENAI_API_KEY to the cluster's secrets. For another provider, rename it. Don't turn on builds of forks, as
# their code could read it.
# It expects tests in evals/, their dependencies in requirements.txt, and the gate in their pytest ini file.
# To make the baseline that it names, or to accept a drop, run this and commit the file:
#   pytest evals --potato-accept
# The run id is BUILDKITE_BUILD_ID, the commit BUILDKITE_COMMIT and the attempt BUILDKITE_RETRY_COUNT;
# potato-xdist reads them by itself. $$ leaves a variable for the job's shell.
steps:
  - label: part
    key: part
    parallelism: 3
    secrets: [OPENAI_API_KEY]
    # As the pipeline's `env`, these would make your unit tests' step look for evals.
    env: &evals
      POTATO_XDIST: potato-xdist[calls] @ git+https://HOST/OWNER/potato-xdist@REF # where you get it, and its commit
      POTATO_EVAL_EXPERIMENT: evals
      POTATO_EVAL_CALLS: watch # counts the model calls, and waits when they meet a rate limit
    # BUILDKITE_PARALLEL_JOB counts from 0.
    command: |
      if [ -z "$$OPENAI_API_KEY" ]; then
        echo "No evals ran: OPENAI_API_KEY is not set."
        exit 1
      fi
      python3 -m venv .venv && . .venv/bin/activate
      pip install -r requirements.txt "$$POTATO_XDIST"
      pytest evals --potato-concurrency=16 \
        --potato-shard="$$((BUILDKITE_PARALLEL_JOB + 1))/$$BUILDKITE_PARALLEL_JOB_COUNT"
    # Unlike the annotation, shards, records and reports hold every input and output, and the log quotes the worst
    # cases. Whoever can see the build can read them, so keep the pipeline private if your cases are.
    artifact_paths: eval_store/shards/*.jsonl

  # This step also runs when a part fails. After you retry a part, retry this step too.
  - label: verdict
    depends_on: part
    allow_dependency_failure: true
    env: *evals
    # GITHUB_STEP_SUMMARY works on any system: it gets the scores, and no inputs or outputs.
    # Don't make the clone shallow: a red run needs the baseline's commit to name the files changed since.
    # The history holds only ids and scores, and changes no verdict. A branch starts from the default branch's.
    # Buildkite Cache keeps it for three days after a branch's last build. Self-hosted agents need a cache store.
    command: |
      python3 -m venv .venv && . .venv/bin/activate
      pip install "$$POTATO_XDIST"
      buildkite-agent artifact download "eval_store/shards/*.jsonl" .
      cache_file=$$(mktemp)
      cat > "$$cache_file" <<END
      caches:
        - name: eval_history
          cache_key: [eval-history, {agent: pipeline}, {env: HISTORY_OF, fallback_limit: true}, {env: BUILDKITE_JOB_ID}]
          target_paths: [eval_store/history]
      END
      cache() { HISTORY_OF="$$2" buildkite-agent cache "$$1" --cache-config-file "$$cache_file" || true; }
      cache restore "$$BUILDKITE_PIPELINE_DEFAULT_BRANCH"
      cache restore "$$BUILDKITE_BRANCH"
      status=0 summary=$$(mktemp)
      GITHUB_STEP_SUMMARY="$$summary" potato-xdist merge --report=report.html || status=$$?
      cache save "$$BUILDKITE_BRANCH"
      buildkite-agent annotate --context evals < "$$summary"
      exit "$$status"
    artifact_paths:
      - report.html
      - eval_store/experiments/*.json
