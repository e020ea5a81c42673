# Copy to .circleci/config.yml, and set POTATO_XDIST.
# Add OPENAI_API_KEY to the project's environment variables. For another provider, rename it.
# It expects tests in evals/, their dependencies in requirements.txt, and the gate in their pytest ini file.
# To make the baseline that it names, or to accept a drop, run this and commit the file:
#   pytest evals --potato-accept
# The run id is CIRCLE_WORKFLOW_WORKSPACE_ID and the commit CIRCLE_SHA1; potato-xdist reads both by itself.
version: 2.1

# Don't give this executor to other jobs: its variables would make your unit tests' job look for evals.
executors:
  evals:
    docker:
      - image: cimg/python:3.13
    environment:
      POTATO_XDIST: potato-xdist[calls] @ git+https://HOST/OWNER/potato-xdist@REF # where you get it, and its commit
      POTATO_EVAL_EXPERIMENT: evals
      POTATO_EVAL_CALLS: watch # counts the model calls, and waits when they meet a rate limit

jobs:
  part:
    executor: evals
    parallelism: 3
    steps:
      - checkout
      - run: |
          if [ -z "$OPENAI_API_KEY" ]; then
            echo "No evals ran: OPENAI_API_KEY is not set. A pull request from a fork gets no secrets."
            exit 1
          fi
      - run: pip install -r requirements.txt "$POTATO_XDIST"
      # CIRCLE_NODE_INDEX counts from 0. A failed part fails the workflow, and `verdict` doesn't run.
      # Don't add `|| true`: "Rerun workflow from failed" would then rerun no part.
      - run: pytest evals --potato-concurrency=16 --potato-shard="$((CIRCLE_NODE_INDEX + 1))/$CIRCLE_NODE_TOTAL"
      - persist_to_workspace:
          root: .
          paths: [eval_store/shards]

  verdict:
    executor: evals
    steps:
      - checkout # it has every commit, so a red run can name the files changed since the baseline
      - attach_workspace:
          at: .
      # The history holds only ids and scores, and changes no verdict. A branch starts from main's.
      # Keys match by their start, and no branch has two dots in its name.
      - restore_cache:
          keys:
            - eval-history-{{ .Branch }}..
            - eval-history-main..
      - run: pip install "$POTATO_XDIST"
      - run: potato-xdist merge --report=report.html --report=test-results/gate.xml
      - save_cache:
          when: always
          key: eval-history-{{ .Branch }}..{{ .BuildNum }}
          paths: [eval_store/history]
      # Records and reports hold every input and output, and the log quotes the worst cases.
      # Whoever can see the project's builds can read them. If that is too many, delete the three steps below.
      - store_test_results:
          path: test-results
      - store_artifacts:
          path: report.html
      - store_artifacts:
          path: eval_store/experiments

workflows:
  evals:
    jobs:
      - part
      - verdict:
          requires: [part]
