# Fails a pull request that makes the backend worse than main. Failures that main has too do not count.
# Torchstone's docs/pull-requests.md describes it. The flake's input must be an address that GitHub can reach.
name: Torchstone

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: torchstone-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  BACKEND: mybackend # the name in flake.nix
  TIME_LIMIT: 10m

jobs:
  torchstone:
    runs-on: ubuntu-24.04 # a device needs a runner of your own
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # a pull request is merged into main, which is then its first parent
          persist-credentials: false

      - uses: cachix/install-nix-action@v31

      - name: Run Torchstone
        id: run
        run: |
          status=0
          nix run --no-update-lock-file ".#testers.$BACKEND" -- "$RUNNER_TEMP/new" --time-limit "$TIME_LIMIT" || status=$?
          # Nix exits 1 if it cannot build, and Torchstone if a case fails. Only the latter leaves results.
          if ((status > 1)) || [[ ! -f $RUNNER_TEMP/new/results.json ]]; then
            echo "::error::Torchstone gave no verdict on the backend (exit status $status)."
            exit 1
          fi
          echo "status=$status" >>"$GITHUB_OUTPUT"

      # A cache is found again only under the path that it was saved from.
      - name: Set main's results aside
        if: github.event_name == 'push'
        run: install -D "$RUNNER_TEMP/new/results.json" "$RUNNER_TEMP/main/results.json"

      - name: Keep main's results
        if: github.event_name == 'push'
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/main/results.json
          key: torchstone-${{ env.BACKEND }}-${{ github.sha }}

      - name: Find main's commit
        id: main
        if: github.event_name == 'pull_request'
        run: |
          commit=$(git rev-parse HEAD^1)
          echo "commit=$commit" >>"$GITHUB_OUTPUT"

      - name: Fetch main's results
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/main/results.json
          key: torchstone-${{ env.BACKEND }}-${{ steps.main.outputs.commit }}

      - name: Run main, if it has no stored results
        if: github.event_name == 'pull_request'
        run: |
          [[ ! -f $RUNNER_TEMP/main/results.json ]] || exit 0
          mkdir "$RUNNER_TEMP/source"
          git archive HEAD^1 | tar -x -C "$RUNNER_TEMP/source"
          status=0
          nix run --no-update-lock-file "path:$RUNNER_TEMP/source#testers.$BACKEND" -- "$RUNNER_TEMP/main" \
            --time-limit "$TIME_LIMIT" --no-shrink || status=$?
          if ((status > 1)); then rm -f "$RUNNER_TEMP/main/results.json"; fi

      - name: Compare with main
        if: github.event_name == 'pull_request'
        env:
          RUN_STATUS: ${{ steps.run.outputs.status }}
        run: |
          main=$RUNNER_TEMP/main/results.json new=$RUNNER_TEMP/new/results.json status=0
          exec >"$RUNNER_TEMP/gate.txt"
          trap 'sed "s/^/| /" "$RUNNER_TEMP/gate.txt" >&2' EXIT
          if [[ ! -f $main ]]; then
            echo "Main has no results to compare with, so every case that ran has to pass."
            exit "$RUN_STATUS"
          fi
          nix run --no-update-lock-file --inputs-from . torchstone -- diff --shared "$main" "$new" || status=$?
          # The diff leaves out what this run did not select, so a narrower selection could hide a failure.
          python3 - "$main" "$new" <<'END' || status=1
          import json, sys
          was, now = (json.load(open(path, "rb"))["contract"]["selection"] for path in sys.argv[1:])
          filters = ["suites", "ops", "dtypes", "cases", "hardware", "models"]
          less = [x for x in filters if now.get(x) and not (was.get(x) and set(was[x]) <= set(now[x]))]
          if now["shard"] not in (None, was["shard"]):
              less.append("shard")
          levels = ["smoke", "standard", "full"]
          if levels.index(now["level"]) < levels.index(was["level"]):
              less.append("level")
          if less:
              print("Shrunk: this run selects less than main's, by its", ", ".join(less))
              sys.exit(1)
          END
          exit "$status"

      - name: Write the summary
        if: ${{ !cancelled() }}
        run: |
          cd "$RUNNER_TEMP"
          {
            if [[ -f gate.txt ]]; then
              printf '## Against main\n\n'
              sed 's/^/    /' gate.txt # as code, so that a backend's messages stay text
            fi
            for page in new/summary.md new/supported.md; do
              if [[ -f $page ]]; then echo && cat "$page"; fi
            done
          } >>"$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: torchstone-logs
          path: ${{ runner.temp }}/new
          if-no-files-found: ignore
