name: varve preview
description: Validates a varve inventory and keeps a preview comment on the pull request.
inputs:
  path:
    description: The inventory's folder within the repository.
    default: "."
  token:
    description: "A token with `pull-requests: write`."
    default: ${{ github.token }}
  comment:
    description: Whether to comment. The preview is also in the job's summary. Forks cannot comment.
    default: ${{ github.event.pull_request.head.repo.full_name == github.repository }}
runs:
  using: composite
  steps:
    - name: Build varve, unless it is on PATH
      shell: bash
      run: |
        if ! command -v varve >/dev/null; then
          cargo install --locked --root "$RUNNER_TEMP/varve" --path "$GITHUB_ACTION_PATH/../.."
          echo "$RUNNER_TEMP/varve/bin" >> "$GITHUB_PATH"
        fi
    - name: Preview
      shell: bash
      env:
        VARVE_PATH: ${{ inputs.path }}
        VARVE_BASE: origin/${{ github.base_ref }}
        VARVE_FORGE_TOKEN: ${{ inputs.token }}
        COMMENT: ${{ inputs.comment }}
      run: |
        # The preview repeats any error, and decides whether the job fails.
        varve validate -o github || true
        flags=()
        if [ "$COMMENT" = true ]; then flags+=(--comment); fi
        varve preview -o markdown "${flags[@]}" >> "$GITHUB_STEP_SUMMARY"
