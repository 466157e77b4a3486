# shellcheck shell=bash
# What checks/run and checks/release share: their tools, and running `step_NAME` functions.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
# shellcheck source=nix/host.sh
source nix/host.sh

# `provide NAME PINS COMMAND...` runs `COMMAND... DIRECTORY` once for these pins, and puts its bin on PATH.
provide() {
    local directory
    lock_cache
    directory=$cache/$1-$(sha256sum <<<"$2" | cut -c1-12)
    shift 2
    if [[ ! -e $directory/complete ]]; then
        say "installing $directory"
        rm -rf "$directory"
        "$@" "$directory"
        touch "$directory/complete"
    fi
    unlock_cache
    PATH=$directory/bin:$PATH
}

make_venv() {
    with_fetch_tools -m venv "$1"
    "$1/bin/pip" install --quiet --requirement checks/requirements.txt
}

need_venv() {
    provide venv "$(<checks/requirements.txt) $(python3 --version 2>&1)" make_venv
}

need_programs() {
    local programs=(actionlint=1.7.12 deadnix=1.3.1 shellcheck=0.11.0 statix=0.5.8 zstd=1.5.7)
    provide programs "${programs[*]}" install_programs "${programs[@]}"
}

# `make_torch TORCH DIRECTORY`: `pytorch=…` is one of conda-forge's builds, and `torch==…` a wheel.
make_torch() {
    local needs=(expecttest filelock mpmath msgspec numpy nvidia-ml-py pytest rich scipy)
    if [[ $1 == pytorch=* ]]; then
        install_programs "$1" pip "$2"
    else
        with_fetch_tools -m venv "$2"
        needs+=("$1")
    fi
    "$2/bin/python" -m pip install --quiet --no-compile "${needs[@]}"
}

# Puts first on PATH a Python with this torch, and with what Torchstone needs.
need_torch() {
    provide torch "$1" make_torch "$1"
}

# What every step may assume. It can ask for a password, so it comes before any step goes to the background.
need_host() {
    need_host_packages git python python-headers g++ zstd certificates
    if chosen reports; then need_host_packages chromium; fi
}

# Runs a step, and leaves its row of the table in $scratch/STEP.row.
run_step() {
    local status TIMEFORMAT='%0R %0U %0S' wall user system
    # A subshell that is tested for failure would ignore its own `set -e`.
    set +e
    { time {
        (
            set -e
            "step_$1"
        ) 2>&3 3>&-
        status=$?
    }; } 3>&2 2>"$scratch/$1.time"
    set -e
    if ((status)); then status=FAILED; else status=ok; fi
    read -r wall user system < <(tail -n 1 "$scratch/$1.time")
    printf '%-10s %-7s %5d s %5d s\n' "$1" "$status" "$wall" $((user + system)) >"$scratch/$1.row"
}

row_of() {
    cat "$scratch/$1.row" 2>/dev/null || printf '%-10s FAILED\n' "$1"
}

in_turn() {
    local step
    trap 'exit 130' INT
    for step; do
        echo "== $step"
        run_step "$step"
        echo "== $(row_of "$step")"
    done
}

# `stop_steps SIGNAL STATUS` passes a signal on to all that the running steps started. A second one kills them.
stop_steps() {
    local pid groups=()
    for pid in "${!running[@]}"; do groups+=("-$pid"); done
    trap 'kill -KILL -- "${groups[@]}" 2>/dev/null || true' INT TERM HUP
    kill "-$1" -- "${groups[@]}" 2>/dev/null || true
    wait || wait
    for pid in "${!running[@]}"; do
        echo "== ${running[$pid]}, stopped"
        tail -n 20 "$scratch/${running[$pid]}.log"
    done
    exit "$2"
}

# `side_by_side JOBS STEP...` prints each step's output in one piece, when it ends.
side_by_side() {
    local jobs=$1 pid step stop=()
    local -A running=()
    shift
    # Only noted here, since a step may have begun and not yet be in `running`.
    trap 'stop=(INT 130)' INT
    trap 'stop=(TERM 143)' TERM HUP
    while (($# + ${#running[@]})); do
        while (($# && ${#running[@]} < jobs)); do
            echo "-- $1 has begun; its output is in $scratch/$1.log"
            set -m # a process group of its own, in which SIGINT is not ignored
            run_step "$1" >"$scratch/$1.log" 2>&1 </dev/null &
            running[$!]=$1
            set +m
            shift
        done
        sleep 0.2 || true
        if ((${#stop[@]})); then stop_steps "${stop[@]}"; fi
        for pid in "${!running[@]}"; do
            kill -0 "$pid" 2>/dev/null && continue
            step=${running[$pid]}
            unset "running[$pid]"
            echo "== $step"
            cat "$scratch/$step.log"
            echo "== $(row_of "$step")"
        done
    done
}

# `choose_steps "USUAL STEPS" "OTHER STEPS" [STEP]...` sets `steps` to those named, or to the usual ones.
choose_steps() {
    local usual=$1 others=$2 step
    shift 2
    steps=()
    for step; do
        if [[ $step == *" "* ]] || ! declare -F "step_$step" >/dev/null; then
            echo "usage: $0 [STEP]...    steps: $usual${others:+; only if named: $others}" >&2
            [[ $step == -h || $step == --help ]] && exit 0
            exit 2
        fi
        [[ " ${steps[*]} " == *" $step "* ]] || steps+=("$step")
    done
    (($#)) || read -ra steps <<<"$usual"
}

# Whether any of these is among the chosen steps.
chosen() {
    local step
    for step; do
        [[ " ${steps[*]} " != *" $step "* ]] || return 0
    done
    return 1
}

# `run_steps JOBS` runs the chosen steps, so many at once. It goes on after a failure, and then fails.
run_steps() {
    local step table
    scratch=$(mktemp --directory --tmpdir torchstone-checks.XXXX)
    trap 'rm -rf "$scratch"' EXIT
    if (($1 > 1 && ${#steps[@]} > 1)); then side_by_side "$1" "${steps[@]}"; else in_turn "${steps[@]}"; fi
    table=$(for step in "${steps[@]}"; do row_of "$step"; done)
    printf '\n%-18s %7s %7s\n%s\n%-18s %5d s\n' step wall CPU "$table" total $SECONDS
    [[ $table != *FAILED* ]]
}
