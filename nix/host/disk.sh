# shellcheck shell=bash disable=SC2154 # nix/host.sh sets $cache
# Whether runtimes fit on the disk, by the sizes that nix/relock writes beside each lock.

# Prints the device, the free megabytes and the mount point of the file system where a path is or will be.
file_system_of() {
    local path=$1
    until [[ -e $path ]]; do path=$(dirname "$path"); done
    echo "$(stat --dereference --format=%d "$path") $(df --block-size=1MB --output=avail,target "$path" | tail -1)"
}

# The megabytes of a lock's archives that the cache has already.
downloaded() {
    local file bytes=0
    while read -r file; do
        [[ ! -f $cache/archives/$file ]] || ((bytes += $(stat --format=%s "$cache/archives/$file")))
    done < <(sed -n 's/.*"file": "\([^"]*\)".*/\1/p' "$1")
    echo $((bytes / 1000000))
}

gigabytes() {
    echo "$(($1 / 1000)).$(($1 % 1000 / 100)) GB"
}

# `must_fit WHAT NEEDED FREE MOUNT-POINT REMEDY...`
must_fit() {
    (($2 <= $3)) || die "too little disk: $1 needs $(gigabytes $(($2 + 99))) on $4, which has $(gigabytes "$3") free" "${@:5}"
}

# `need_disk LOCK...`. The cache holds the archives and, for a while, one runtime unpacked. The store
# holds each unpacked and then, when that copy has gone, assembled, which is no larger.
need_disk() {
    local lock sizes names=() archives=0 staging=0 stored=0 form=$'^download ([0-9]+) MB\nunpacked ([0-9]+) MB$'
    for lock; do
        sizes=${lock%.json}.sizes
        if [[ ! -f $sizes || ! $(<"$sizes") =~ $form ]]; then
            say "cannot tell whether the runtime fits on the disk: nix/relock writes $sizes"
            continue
        fi
        names+=("$(basename "${lock%/*}")")
        archives=$((archives + BASH_REMATCH[1] - $(downloaded "$lock")))
        staging=$((BASH_REMATCH[2] > staging ? BASH_REMATCH[2] : staging))
        stored=$((stored + 2 * BASH_REMATCH[2]))
    done
    ((${#names[@]})) || return 0
    # What an interrupted run had unpacked will be deleted.
    local left_over
    read -r left_over _ < <(du --summarize --bytes "$cache/unpacked" 2>/dev/null) || left_over=0
    archives=$((archives - left_over / 1000000))

    local store=${NIX_STORE_DIR:-/nix/store} what="the runtime ${names[*]}" in_cache in_store
    [[ ${NIX_REMOTE:-} != /* ]] || store=$NIX_REMOTE/nix/store
    read -ra in_cache < <(file_system_of "$cache")
    read -ra in_store < <(file_system_of "$store")
    local move_cache="Set TORCHSTONE_CACHE to a directory on another disk."
    local move_store="Free some space (nix-collect-garbage), or mount a larger disk on /nix."
    if [[ ${in_cache[0]} == "${in_store[0]}" ]]; then
        must_fit "$what" $((archives + stored)) "${in_store[1]}" "${in_store[*]:2}" "$move_store"
    else
        must_fit "$what" $((archives + staging)) "${in_cache[1]}" "${in_cache[*]:2}" "$move_cache"
        must_fit "$what" "$stored" "${in_store[1]}" "${in_store[*]:2}" "$move_store"
    fi
}
