# Judges prompts on every pull request, from the committed cassettes: no key, and nothing spent.
name: recprompt

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read

jobs:
  gates:
    if: github.event.pull_request.state == 'open'
    runs-on: ubuntu-latest
    steps:
      # This is the pull request merged into its base branch, with the merge's two parents.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r evals/requirements.txt

      # The base is the merge's first parent. The event's base.sha can be an older commit.
      - name: Check out the base branch's accepted scores
        run: |
          if ! git rev-parse --quiet --verify HEAD^2 > /dev/null; then
            echo "::error::Check out the pull request's merge commit, with fetch-depth: 2."
            exit 1
          fi
          git worktree add --quiet --detach "$RUNNER_TEMP/base" HEAD^1
          shopt -s nullglob
          for scores in cassettes/*/accepted.json; do
            if [ ! -e "$RUNNER_TEMP/base/$scores" ]; then
              install -D "$scores" "$RUNNER_TEMP/base/$scores"
              printf '`%s` is new, so that study is judged by its own scores.\n\n' "$scores" >> "$GITHUB_STEP_SUMMARY"
            fi
          done

      # A pull request must not pass by accepting its own scores. To take a known loss, a reviewer
      # adds the label accept-scores. It counts only in the run that adding it starts, so it never
      # covers a later push.
      - name: Judge the gates
        env:
          LABEL_JUST_ADDED: ${{ github.event.action == 'labeled' && github.event.label.name == 'accept-scores' }}
          HAS_LABEL: ${{ contains(github.event.pull_request.labels.*.name, 'accept-scores') }}
        run: |
          shopt -s nullglob
          say() { printf '\n%s\n\n' "$*" >> "$GITHUB_STEP_SUMMARY"; }
          show() { for file in "$1"/*/summary.md; do say "$(cat "$file")"; done; }

          status=0
          python -m pytest evals -n auto --recprompt-accepted="$RUNNER_TEMP/base" || status=$?

          if [ "$LABEL_JUST_ADDED" = true ]; then
            status=0
            python -m pytest evals -n auto --recprompt-out="$RUNNER_TEMP/labelled" || status=$?
            if [ "$status" = 0 ]; then
              say "**Passed with the label accept-scores**, against this pull request's own accepted scores."
            else
              say "**Failed despite the label accept-scores**, against this pull request's own accepted scores."
              show "$RUNNER_TEMP/labelled"
            fi
            say "## The change from the base branch, which does not decide this run"
          elif [ "$HAS_LABEL" = true ] && [ "$status" != 0 ]; then
            say "**The label accept-scores was added before this run.** To accept these scores, remove it and add it again."
          fi
          show reports
          exit "$status"

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports
