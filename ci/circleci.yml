# Copy to .circleci/config.yml, and set the two values under `environment`.
# The run id is CIRCLE_WORKFLOW_WORKSPACE_ID and the commit CIRCLE_SHA1; potato-xdist reads both by itself.
version: 2.1

executors:
  python:
    docker:
      - image: cimg/python:3.13
    environment:
      POTATO_XDIST: ./vendor/potato-xdist # a path in your repository, or a git+https:// URL
      POTATO_EVAL_EXPERIMENT: evals

jobs:
  part:
    executor: python
    parallelism: 3
    steps:
      - checkout
      - run: pip install -r requirements.txt "$POTATO_XDIST"
      # CIRCLE_NODE_INDEX counts from 0. A failed step would save no workspace, so the step passes:
      # its exit status is in the shards, and fails the verdict.
      - run: pytest evals -n 2 --potato-shard="$((CIRCLE_NODE_INDEX + 1))/$CIRCLE_NODE_TOTAL" || true
      - persist_to_workspace:
          root: .
          paths: [eval_store/shards]

  verdict:
    executor: python
    steps:
      - checkout
      - attach_workspace:
          at: .
      - run: pip install "$POTATO_XDIST"
      - run: potato-xdist merge --report=report.html --report=test-results/gate.xml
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
