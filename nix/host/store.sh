# shellcheck shell=bash disable=SC2154 # nix/host.sh sets $host_files
# A Nix store that this user can write to, and whose builds are confined.

state=${NIX_STATE_DIR:-/nix/var/nix}
sockets=$state/daemon-socket
daemon_group=nix-users # Debian's

# Whether this is an ordinary user on a machine where no one has made a store yet.
is_first_user() {
    ((EUID)) && [[ -z ${NIX_REMOTE:-} && ! -e $state && ! -e /nix/store && ! -w /nix ]]
}

uses_the_machines_daemon() {
    ((EUID)) && [[ ${NIX_REMOTE:-daemon} == daemon && -z ${NIX_DAEMON_SOCKET_PATH:-} ]]
}

has_systemd() {
    [[ -d /run/systemd/system ]]
}

store_answers() {
    nix store ping &>/dev/null
}

# A daemon that is starting needs a moment.
await_store() {
    local try
    for ((try = 0; try < 50; try++)); do
        store_answers && return
        sleep 0.2
    done
}

kernel_says() {
    [[ $(cat "/proc/sys/$1" 2>/dev/null) == "$2" ]]
}

apparmor_forbids_namespaces() {
    ((EUID)) && kernel_says kernel/apparmor_restrict_unprivileged_userns 1
}

# `no_sandbox OUTPUT` stops with the remedy for this machine.
no_sandbox() {
    local remedy=(
        "It needs mount, PID and network namespaces, and user namespaces unless Nix runs as root."
        "In a container that usually means --privileged."
    )
    if apparmor_forbids_namespaces; then
        remedy=(
            "AppArmor keeps user namespaces from ordinary users, as on Ubuntu 24.04. Until the next boot:"
            "  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
            "To keep that, put the setting in a file of /etc/sysctl.d."
        )
    elif ((EUID)) && kernel_says kernel/unprivileged_userns_clone 0; then
        remedy=("The kernel keeps user namespaces from ordinary users: sudo sysctl kernel.unprivileged_userns_clone=1")
    fi
    die "the Nix sandbox does not work on this machine" ${1:+"$1"} "${remedy[@]}" \
        "Without Nix, install Torchstone with pip."
}

# Foretells `need_sandbox`, for a machine on which nothing has been installed yet.
need_namespaces() {
    local output own_user=()
    ! apparmor_forbids_namespaces || no_sandbox ""
    ((EUID == 0)) || own_user=(--map-root-user)
    output=$(unshare "${own_user[@]}" --mount --net --pid --fork --mount-proc true 2>&1) || no_sandbox "$output"
}

# `join_daemon_group COMMAND...` starts COMMAND in place of this process, as a member.
join_daemon_group() {
    local user name restored=()
    user=$(id --user --name)
    if [[ " $(id --groups --name "$user") " != *" $daemon_group "* ]]; then
        as_root "only the group $daemon_group may use the Nix daemon" "usermod --append --groups $daemon_group ${user@Q}" ||
            die "could not add $user to the group $daemon_group"
        say "until your next login, use Nix through ${0##*/}"
    fi
    # sg is setuid, so the C library drops these.
    for name in LD_LIBRARY_PATH LD_PRELOAD TMPDIR; do
        [[ ! -v $name ]] || restored+=("$name=${!name}")
    done
    # The second sg gives back the primary group, which new files get. The arguments travel in a
    # variable, because each sg hands its command to a shell.
    export TORCHSTONE_AS_MEMBER="unset TORCHSTONE_AS_MEMBER; exec env ${restored[*]@Q} ${BASH@Q} ${*@Q}"
    # shellcheck disable=SC2016 # those shells expand it
    exec sg "$daemon_group" -c 'exec sg "$(id --group --name "$(id --user --name)")" -c "exec bash -c \"\$TORCHSTONE_AS_MEMBER\""'
}

start_daemon() {
    local start="systemctl start nix-daemon.socket nix-daemon.service"
    has_systemd || start="cd / && nohup setsid --fork $(command -v nix-daemon) --option sandbox true >/dev/null 2>&1"
    as_root "the Nix daemon is not running" "$start" || die "could not start the Nix daemon"
    await_store
}

# `need_store COMMAND...`, where COMMAND starts this script again.
need_store() {
    local output
    if is_first_user; then
        as_root "there is no Nix store; it will be yours" "install -d -m 755 -o $EUID -g $(id --group) /nix" ||
            die "could not create /nix"
    fi
    store_answers && return
    if uses_the_machines_daemon; then
        # Debian leaves this directory to systemd.
        if [[ ! -e $sockets && $(stat --format=%u "$state" 2>&1) == 0 ]] && getent group "$daemon_group" >/dev/null; then
            as_root "the Nix store is root's" "install -d -m 770 -g $daemon_group ${sockets@Q}"
        fi
        if [[ -x $sockets ]]; then
            start_daemon
        elif [[ $(stat --format=%G "$sockets" 2>&1) == "$daemon_group" && " $(id --groups --name) " != *" $daemon_group "* ]]; then
            join_daemon_group "$@"
        fi
    fi
    output=$(nix store ping 2>&1) || die "cannot use the Nix store" "$output" \
        "Ask its owner for access to a Nix daemon, or use a private store: NIX_REMOTE=\$HOME/nix-store $0 ..."
}

probe() {
    nix-build --no-out-link "$host_files/../sandbox-probe.nix" --argstr nonce "$$-$RANDOM-$(date +%s)" --attr "$1" 2>&1
}

need_sandbox() {
    local output settings=${NIX_CONF_DIR:-/etc/nix}/nix.conf
    output=$(probe starts) || no_sandbox "$output"
    probe escapes >/dev/null || return 0
    if uses_the_machines_daemon && has_systemd && systemctl is-active --quiet nix-daemon.service; then
        as_root "the Nix daemon builds without a sandbox; turning it on for all its users" \
            "printf '\\nsandbox = true\\n' >>${settings@Q} && systemctl restart nix-daemon.service" && await_store
        output=$(probe starts) || no_sandbox "$output"
        probe escapes >/dev/null || return 0
    fi
    die "the Nix sandbox is not in effect: a build can see the host's /usr" \
        "A Nix daemon ignores the settings of a user it does not trust." \
        "Set 'sandbox = true' in $settings and restart the daemon, or run this as root."
}
