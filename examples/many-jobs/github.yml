# One job for each changed Workspace. Use it beside the workflow that `init` writes, and take the
# events `pull_request`, `pull_request_review` and `push` out of that one.
name: Countersign in many jobs

on:
  pull_request:
  pull_request_review:
    types: [submitted, dismissed]
  push:
    branches: [main]

permissions: {}

# On the default branch this is the other workflow's group too, so that they take turns.
concurrency:
  group: ${{ github.event_name == 'push' && 'countersign-apply' || format('countersign-plan-{0}', github.event.pull_request.number) }}
  cancel-in-progress: ${{ github.event_name != 'push' }}

jobs:
  targets:
    name: Find what changed
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read # the code and the state branch
    outputs:
      matrix: ${{ steps.graph.outputs.matrix }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - id: graph
        uses: ./.github/actions/countersign
        with:
          command: graph --format matrix
          plan-key: ${{ secrets.COUNTERSIGN_PLAN_KEY }} # zizmor: ignore[secrets-outside-env]

  # Plans wait for nothing, so they need no waves.
  plan:
    name: Plan
    needs: targets
    if: github.event_name != 'push'
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix: ${{ fromJSON(needs.targets.outputs.matrix).all }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read # the code and the state branch
      pull-requests: write # the plan comment and the approval request
      statuses: write # whether the plan has its approval
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/countersign
        with:
          target: ${{ matrix.target }}
          plan-key: ${{ secrets.COUNTERSIGN_PLAN_KEY }} # zizmor: ignore[secrets-outside-env]

  # Puts the error in the plan comment's place.
  explain:
    name: Explain a failure
    needs: targets
    if: failure() && github.event_name != 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read # the code and the state branch
      pull-requests: write # the plan comment and the approval request
      statuses: write # whether the plan has its approval
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/countersign
        with:
          plan-key: ${{ secrets.COUNTERSIGN_PLAN_KEY }} # zizmor: ignore[secrets-outside-env]

  wave-1:
    name: Wave 1
    needs: targets
    if: github.event_name == 'push' && fromJSON(needs.targets.outputs.matrix).waves[0]
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix: ${{ fromJSON(needs.targets.outputs.matrix).waves[0] }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    environment: countersign
    permissions: &apply-permissions
      contents: write # the state branch
      pull-requests: write # reviews, and the result comment
      actions: read # whether a lock's run has ended
    steps: &apply-steps
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/countersign
        with:
          target: ${{ matrix.target }}
          state-key: ${{ secrets.COUNTERSIGN_STATE_KEY }}
        env:
          VAULT_ADDR: ${{ vars.VAULT_ADDR }}
          VAULT_TOKEN: ${{ secrets.VAULT_TOKEN }}
      - name: Keep the recovery file of a run that could not save its state
        if: failure() || cancelled()
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: recovery-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: "**/.countersign/recovery/*.age"
          include-hidden-files: true
          if-no-files-found: ignore

  wave-2:
    name: Wave 2
    needs: [targets, wave-1]
    if: github.event_name == 'push' && fromJSON(needs.targets.outputs.matrix).waves[1]
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix: ${{ fromJSON(needs.targets.outputs.matrix).waves[1] }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    environment: countersign
    permissions: *apply-permissions
    steps: *apply-steps

  wave-3:
    name: Wave 3
    needs: [targets, wave-2]
    if: github.event_name == 'push' && fromJSON(needs.targets.outputs.matrix).waves[2]
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix: ${{ fromJSON(needs.targets.outputs.matrix).waves[2] }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    environment: countersign
    permissions: *apply-permissions
    steps: *apply-steps

  # Deeper waves, and whatever a held or failed job left undone.
  rest:
    name: Apply the rest
    needs: [targets, wave-1, wave-2, wave-3]
    if: ${{ !cancelled() && github.event_name == 'push' }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    environment: countersign
    permissions:
      contents: write # the state branch
      pull-requests: write # reviews, and the result comment
      issues: write # the issues about drift and failed applies
      actions: read # whether a lock's run has ended
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/countersign
        with:
          state-key: ${{ secrets.COUNTERSIGN_STATE_KEY }}
        env:
          VAULT_ADDR: ${{ vars.VAULT_ADDR }}
          VAULT_TOKEN: ${{ secrets.VAULT_TOKEN }}
      - name: Keep the recovery file of a run that could not save its state
        if: failure() || cancelled()
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: recovery-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: "**/.countersign/recovery/*.age"
          include-hidden-files: true
          if-no-files-found: ignore
