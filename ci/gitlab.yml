# Add this to .gitlab-ci.yml, and set POTATO_XDIST. For a red gate to block a merge, turn on "Pipelines must succeed".
# Add OPENAI_API_KEY to the project's CI/CD variables, masked. For another provider, rename it.
# It expects tests in evals/, their dependencies in requirements.txt, and the gate in their pytest ini file.
# To make the baseline that it names, or to accept a drop, run this and commit the file:
#   pytest evals --potato-accept
# The run id is CI_PIPELINE_ID and the commit CI_COMMIT_SHA; potato-xdist reads both by itself.

# If your file has a `workflow` already, keep yours. Without any, a merge request's pipeline would hold only these
# jobs, and your others would no longer block it.
workflow:
  rules:
    - if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"
      when: never # the merge request has its own pipeline
    - when: always

# Only the jobs below get these. As global variables, they would make your unit tests' job look for evals.
.evals:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH
  variables:
    POTATO_XDIST: potato-xdist[calls] @ git+https://HOST/OWNER/potato-xdist@REF # where you get it, and its commit
    POTATO_EVAL_EXPERIMENT: evals
    POTATO_EVAL_CALLS: watch # counts the model calls, and waits when they meet a rate limit

part:
  extends: .evals
  parallel: 3
  script:
    - |
      if [ -z "$OPENAI_API_KEY" ]; then
        echo "No evals ran: OPENAI_API_KEY is not set. A fork gets no variables, and most branches no protected ones."
        exit 1
      fi
    - pip install -r requirements.txt "$POTATO_XDIST"
    # CI_NODE_INDEX counts from 1.
    - pytest evals --potato-concurrency=16 --potato-shard="$CI_NODE_INDEX/$CI_NODE_TOTAL"
  artifacts:
    when: always
    # Shards, records and reports hold every input and output. The log quotes the worst cases, and so can gate.xml.
    # `access` doesn't cover the log: in a public project, also turn off "Project-based pipeline visibility".
    access: developer
    paths: [eval_store/shards]

# A failed part fails the pipeline and skips this job. Don't add `when: always`: once a retried part passes,
# GitLab starts the jobs that were skipped, but not those that ran. If this job did run, retry it after the part.
verdict:
  extends: .evals
  needs: [part]
  variables:
    GIT_DEPTH: "0" # so that a red run can name the files changed since the baseline
  cache:
    # The history holds only ids and scores, and changes no verdict. A branch starts from the default branch's.
    - &history
      key: eval-history-$CI_COMMIT_REF_SLUG
      fallback_keys: [eval-history-$CI_DEFAULT_BRANCH]
      paths: [eval_store/history]
      when: always
    # A copy for unprotected branches, which can't read a protected one's cache.
    # Keep `push`: a protected branch must not unpack what any branch can write.
    - key: eval-history-$CI_COMMIT_REF_SLUG
      paths: [eval_store/history]
      when: always
      unprotect: true
      policy: push
  script:
    - pip install "$POTATO_XDIST"
    - potato-xdist merge --report=report.html --report=gate.xml
  artifacts:
    when: always
    access: developer
    expose_as: eval report
    paths: [report.html, eval_store/experiments/]
    reports:
      junit: gate.xml

# The report of a run in which a part failed. It decides nothing.
report:
  extends: .evals
  needs: [part]
  when: on_failure
  allow_failure: true
  variables:
    GIT_DEPTH: "0"
  cache:
    <<: *history
    policy: pull
  script:
    - pip install "$POTATO_XDIST"
    - potato-xdist merge --report=report.html
  artifacts:
    when: always
    access: developer
    paths: [report.html]
