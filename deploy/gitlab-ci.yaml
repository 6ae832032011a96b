# Keeps a varve preview comment on each merge request. Add this job to the inventory's .gitlab-ci.yml.
#
# Set two CI/CD variables:
#   GITLAB_TOKEN  a project access token with the `api` scope. The job's own token cannot comment.
#   VARVE_SOURCE  the git URL of varve, and VARVE_SOURCE_REV, the commit to build.
varve-preview:
  image: rust:1.95
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    # The merge base has to be in the checkout.
    GIT_DEPTH: 0
  cache:
    key: varve-$VARVE_SOURCE_REV
    paths: [.varve]
  resource_group: varve-preview-$CI_MERGE_REQUEST_IID
  script:
    - test -x .varve/bin/varve || cargo install --locked --root .varve --git "$VARVE_SOURCE" --rev "$VARVE_SOURCE_REV" varve
    - .varve/bin/varve preview --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --comment -o html > varve-preview.html
  artifacts:
    when: always
    expose_as: varve preview
    paths: [varve-preview.html]
