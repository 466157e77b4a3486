# shellcheck shell=bash
# What the project's scripts need of the host: its packages, Nix, micromamba, and a Python that can fetch.

host_files=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/host
# shellcheck source=nix/host/packages.sh
source "$host_files/packages.sh"

cache=${TORCHSTONE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/torchstone}

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

# The first argument is the cause; each further one is a line of remedy.
die() {
    say "error: $1"
    shift
    if (($#)); then printf '  %s\n' "$@" >&2; fi
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

make_cache() {
    mkdir -p "$cache" || die "cannot create $cache" "Set TORCHSTONE_CACHE to a writable directory."
    cache=$(cd "$cache" && pwd)
}

# Held until `unlock_cache` or exit, so that two commands never fetch into the same directory.
lock_cache() {
    make_cache
    exec 9>"$cache/lock"
    flock --nonblock 9 || { say "waiting for another process that is using $cache" && flock 9; }
}

unlock_cache() {
    exec 9>&-
}

find_nix() {
    # The upstream installer's profiles are on PATH only in a login shell.
    have nix || PATH=$PATH:$HOME/.nix-profile/bin:/nix/var/nix/profiles/default/bin
    have nix
}

need_nix() {
    find_nix || need_host_packages nix
}

# Where a tool goes that the file PINS of nix/host describes.
home_of() {
    realpath --canonicalize-missing "$cache/${1%.txt}-$(sha256sum <"$host_files/$1" | cut -c1-12)"
}

need_pinned_platform() {
    [[ $(uname -m) == x86_64 ]] || die "this machine lacks $1, and only x86-64 has pins to install from" \
        "Install that by hand, then run this again."
}

find_micromamba() {
    have micromamba && return
    local directory
    for directory in "${MAMBA_EXE:+${MAMBA_EXE%/*}}" "$HOME/.local/bin" "$HOME/bin" "$(home_of micromamba.txt)/bin"; do
        if [[ -n $directory && -x $directory/micromamba ]]; then
            PATH=$PATH:$directory
            return
        fi
    done
    return 1
}

need_micromamba() {
    find_micromamba && return
    need_pinned_platform micromamba
    need_host_packages python zstd certificates
    local home scratch
    make_cache
    home=$(home_of micromamba.txt)
    say "micromamba is not installed. Putting the pinned one in $home, by way of py-rattler from PyPI"
    scratch=$(mktemp --directory "$home.XXXX")
    if python3 -m pip install --quiet --disable-pip-version-check --no-cache-dir --no-compile --no-deps --only-binary=:all: \
        --require-hashes --requirement "$host_files/rattler.txt" --target "$scratch/rattler" >&2 &&
        PYTHONPATH=$scratch/rattler python3 -B "$host_files/get_micromamba.py" "$scratch"; then
        # In one step, so that an interrupted or a simultaneous call never finds half a file.
        mkdir -p "$home/bin"
        mv "$scratch/bin/micromamba" "$home/bin"
    fi
    rm -rf "$scratch"
    find_micromamba || die "could not install micromamba, which downloads the pinned packages" \
        "That takes Python 3.10 or later, PyPI and conda-forge. By hand, it is a single file:" \
        "put it on PATH or in ~/.local/bin, then run this again."
}

# `install_programs PACKAGE... DIRECTORY`
install_programs() {
    local packages=("${@:1:$#-1}")
    need_micromamba
    micromamba create --yes --quiet --root-prefix "$cache/mamba" --prefix "${!#}" \
        --override-channels --channel conda-forge "${packages[@]}" >&2 ||
        die "micromamba could not install ${packages[*]}"
}

# Runs Python with these arguments. micromamba lends a Python, pip and zstd to a host that lacks any of them.
with_fetch_tools() {
    need_micromamba
    local tools pins path=$PATH
    if ! { have zstd && python3 -c 'import bz2, ensurepip, pip, tomllib' 2>/dev/null; }; then
        tools=$(home_of fetch-tools.txt)
        if [[ ! -e $tools/complete ]]; then
            need_pinned_platform "zstd or a Python 3.11 with pip"
            say "this host lacks zstd or a Python 3.11 with pip; putting them in $tools"
            rm -rf "$tools"
            mapfile -t pins < <(grep -v '^#' "$host_files/fetch-tools.txt")
            install_programs "${pins[@]}" "$tools"
            touch "$tools/complete"
        fi
        path=$tools/bin:$PATH
    fi
    PATH=$path python3 -B "$@"
}
