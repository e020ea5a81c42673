# Copy to .gitlab-ci.yml, and set the two variables.
# The run id is CI_PIPELINE_ID and the commit CI_COMMIT_SHA; potato-xdist reads both by itself.
variables:
  POTATO_XDIST: ./vendor/potato-xdist # a path in your repository, or a git+https:// URL
  POTATO_EVAL_EXPERIMENT: evals

default:
  image: python:3.13

part:
  parallel: 3
  script:
    - pip install -r requirements.txt "$POTATO_XDIST"
    # CI_NODE_INDEX counts from 1.
    - pytest evals -n auto --potato-shard="$CI_NODE_INDEX/$CI_NODE_TOTAL"
  artifacts:
    when: always
    paths: [eval_store/shards]

verdict:
  needs: [part]
  when: always
  script:
    - pip install "$POTATO_XDIST"
    - potato-xdist merge --report=report.html --report=gate.xml
  artifacts:
    when: always
    expose_as: eval report
    paths: [report.html, eval_store/experiments/]
    reports:
      junit: gate.xml
