# shellcheck shell=bash disable=SC2154 # nix/host.sh sets $cache
# The distribution's packages. Part of nix/host.sh.

# `as_root REASON SCRIPT` says why and what, and then runs it.
as_root() {
    local sudo=()
    if ((EUID)); then
        have sudo || die "$1, and there is no sudo" "As root, run: $2"
        sudo=(sudo)
    fi
    say "$1. Running as root: $2"
    "${sudo[@]}" sh -c "$2" >&2 </dev/null
}

host_has() {
    case $1 in
    python) python3 -c 'import ensurepip, pip' 2>/dev/null ;;
    python-headers) python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ;;
    certificates) [[ -s /etc/ssl/certs/ca-certificates.crt || -s /etc/ssl/certs/ca-bundle.crt || -s /etc/ssl/ca-bundle.pem ]] ;;
    *) have "$1" ;;
    esac
}

# `packages_of MANAGER NAME`
packages_of() {
    case $1:$2 in
    # The daemon and its build users are of use only with a store that is root's.
    apt-get:nix) if ((EUID)); then echo nix-bin; else echo nix-bin nix-setup-systemd; fi ;;
    apt-get:python) echo python3-pip python3-venv ;;
    apt-get:python-headers) echo python3-dev ;;
    dnf:python) echo python3-pip ;;
    dnf:python-headers) echo python3-devel ;;
    dnf:g++) echo gcc-c++ ;;
    pacman:python | pacman:python-headers) echo python-pip ;;
    pacman:g++) echo gcc ;;
    *:certificates) echo ca-certificates ;;
    *) echo "$2" ;;
    esac
}

lacking() {
    local name
    for name; do host_has "$name" || echo "$name"; done
}

# `need_host_packages NAME...` installs those that are missing. A NAME is a program whose package has
# the same name, or one that `packages_of` knows.
need_host_packages() {
    [[ $(lacking "$@") ]] || return 0
    make_cache
    {
        flock 8 # a package manager refuses a second caller
        install_lacking "$@" 8>&-
    } 8>"$cache/packages.lock"
    hash -r
}

install_lacking() {
    local names name manager install by_hand="Install that by hand, then run this again."
    mapfile -t names < <(lacking "$@")
    ((${#names[@]})) || return 0
    if have apt-get; then
        manager=apt-get
        install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends"
    elif have dnf; then
        manager=dnf install="dnf install --assumeyes"
    elif have pacman; then
        manager=pacman install="pacman --sync --needed --noconfirm"
    else
        die "this machine lacks ${names[*]}, and has no apt-get, dnf or pacman" "$by_hand"
    fi
    for name in "${names[@]}"; do install+=" $(packages_of "$manager" "$name")"; done
    as_root "this machine lacks ${names[*]}" "$install" || die "could not install ${names[*]}" "$by_hand"
}
