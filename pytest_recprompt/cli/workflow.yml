# Judges prompts on every pull request, from the committed cassettes: no key, and nothing spent.
name: recprompt

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read

jobs:
  gates:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: .base
          sparse-checkout: cassettes
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r evals/requirements.txt

      # A pull request must not pass by accepting its own scores. To take a known loss, or to add
      # a cell to a gate, a reviewer gives it the label accept-scores.
      - name: Judge against the base branch's accepted scores
        env:
          OWN_SCORES: ${{ contains(github.event.pull_request.labels.*.name, 'accept-scores') }}
        run: |
          shopt -s nullglob
          mkdir -p .base/cassettes
          for scores in cassettes/*/accepted.json; do
            # The base branch has none for a new study.
            if [ "$OWN_SCORES" = true ] || [ ! -e ".base/$scores" ]; then
              install -D "$scores" ".base/$scores"
            fi
          done
          python -m pytest evals -n auto --recprompt-accepted=.base

      - name: Put the verdicts in the job summary
        if: ${{ !cancelled() }}
        run: cat reports/*/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports
