#!/usr/bin/env bash
# Looks at the machine through an empty or masked /proc and /sys, under hidepid, and from a pid namespace.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
launch numactl --cpunodebind=0 --membind=3 workload /tmp/ready memory=100 busy=1
epyctop pin "$pid" 0-1 >/dev/null

# within NAME SETUP [WRAPPER]...: SETUP runs in a mount namespace, and epyctop there under the wrapper.
within() {
    local name=$1 epyctop=(unshare --mount sh -ec "$2; exec \"\$@\"" sh "${@:3}" epyctop)
    kill -CONT "$pid"
    try "$name.snapshot" "${epyctop[@]}" --format json -i 1 -n 2
    # It would take half of the emulator's time.
    kill -STOP "$pid"
    try "$name.cpus" "${epyctop[@]}" cpus all
    try "$name.stat" "${epyctop[@]}" stat --quiet -i 0.2 -n 1
    try "$name.pin" "${epyctop[@]}" pin "$pid" 2-3 --migrate --dry-run
    open_screen "$(printf '%q ' "${epyctop[@]}"); echo \$? >$name.live.status"
    see 'Machine'
    screen >"$name.screen"
    press 2 3 4 5 6 7
    see 'rules checked'
    close_screen
}

nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)
within no-proc 'mount -t tmpfs none /proc'
within no-sys 'mount -t tmpfs none /sys'
within neither 'mount -t tmpfs none /sys; mount -t tmpfs none /proc'
# shellcheck disable=SC2016 # For the inner shell.
within masked 'for file in stat cpuinfo interrupts vmstat meminfo; do mount --bind /dev/null /proc/$file; done
    mount -t tmpfs none /sys/devices/system/node'
within hidepid 'mount -t proc -o hidepid=noaccess proc /proc' "${nobody[@]}"
within own-pids true unshare --pid --fork --mount-proc
within hosts-proc true unshare --pid --fork

# A pin in another namespace, which shares /run, must leave this one's undo alone.
unshare --pid --fork --mount-proc sh -c 'sleep 60 & epyctop pin $! 0' >/dev/null
try undo epyctop pin "$pid" --undo
masks "$pid" >masks.txt
