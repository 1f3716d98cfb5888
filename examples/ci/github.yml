# Copy it to .github/workflows/quantize.yml. It takes the jobs in quantize/, and ptq's source from
# the submodule third_party/ptq.
name: Quantize

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  quantize:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true # or the models are pointers
          submodules: true

      - name: Build ptq
        working-directory: third_party/ptq
        run: |
          scripts/setup
          cmake -S . -B build
          cmake --build build --parallel "$(nproc)" --target quantize

      # A key is never written twice, so each commit saves its own and starts from the latest.
      - uses: actions/cache@v4
        with:
          path: .ptq-cache
          key: ptq-${{ github.sha }}
          restore-keys: ptq-

      - name: Quantize and check
        run: >-
          third_party/ptq/build/quantize run quantize/
          --cache .ptq-cache --junit out/junit.xml --markdown out/summary.md

      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('out/summary.md') != '' }}
        run: cat out/summary.md >> "$GITHUB_STEP_SUMMARY"

      # A pull request from a fork gets no token that may comment.
      - name: Comment on the pull request
        if: >-
          ${{ !cancelled() && hashFiles('out/summary.md') != ''
          && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file out/summary.md --edit-last --create-if-none

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: quantized
          path: out/
