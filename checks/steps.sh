# shellcheck shell=bash
# What checks/run and checks/release share: their tools, and running `step_NAME` functions with timings.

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
    local programs=(deadnix=1.3.1 shellcheck=0.11.0 statix=0.5.8 zstd=1.5.7)
    provide programs "${programs[*]}" install_programs "${programs[@]}"
}

need_browser() {
    have chromium && return
    local install="apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes chromium" as_root=()
    have apt-get || die "the reports' check needs chromium on PATH"
    ((EUID == 0)) || as_root=(sudo)
    say "installing Chromium: ${as_root[*]:+sudo }$install"
    "${as_root[@]}" sh -c "$install" >&2 </dev/null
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

# `run_steps "ALL STEPS" [STEP]...` runs those named, or all. It goes on after a failure, and then fails.
run_steps() {
    local all step start status table=() failures=0
    read -ra all <<<"$1"
    shift
    for step; do
        if [[ " ${all[*]} " != *" $step "* ]]; then
            echo "usage: $0 [STEP]...    steps: ${all[*]}" >&2
            [[ $step == -h || $step == --help ]] && exit 0
            exit 2
        fi
    done
    (($#)) || set -- "${all[@]}"

    trap 'exit 130' INT
    set +e # a subshell that is tested for failure would ignore its own `set -e`
    for step; do
        echo "== $step"
        start=$SECONDS
        (
            set -e
            "step_$step"
        )
        status=$?
        if ((status)); then status=FAILED failures=$((failures + 1)); else status=ok; fi
        table+=("$(printf '%-10s %-6s %5d s' "$step" "$status" $((SECONDS - start)))")
        echo "== ${table[-1]}"
    done
    printf '%s\n' "" "${table[@]}" "$(printf '%-17s %5d s' total $SECONDS)"
    ((failures == 0))
}
