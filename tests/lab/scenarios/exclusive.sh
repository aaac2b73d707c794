#!/usr/bin/env bash
# pin --exclusive, for services under systemd and otherwise for plain cgroups.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
cgroups=/sys/fs/cgroup
declare -A pids
state() {
    for name in "${!pids[@]}"; do masks "${pids[$name]}" | sed "s/^[0-9]*/$name/"; done | sort -u >"$1.masks"
    { cat $cgroups/cpuset.cpus.effective; cat $cgroups/*/cpuset.cpus.exclusive 2>/dev/null | grep . || true; } >"$1.cgroups"
}

if [[ $(</proc/1/comm) != systemd ]]; then
    mkdir -p $cgroups/tenant/{first,second}
    for name in first second; do
        launch sh -c "echo 0 >$cgroups/tenant/$name/cgroup.procs && exec workload /tmp/ready idle=1"
        pids[$name]=$pid
    done
    state start
    try first epyctop pin cgroup:/tenant/first 4-7 --exclusive
    try second epyctop pin cgroup:/tenant/second 8-11 --exclusive
    state both
    try undo-first epyctop undo cgroup:/tenant/first
    state one
    try undo-second epyctop undo
    state undone
    exit
fi

service() { start_unit "$@" -- idle=1 && pids[$1]=$pid; }
restart() { systemctl restart "$1" && sleep 1 && pids[$1]=$(main_pid "$1"); }
service db
service own CPUAffinity=2-3
service free
printf '%s\n' '[Service]' CPUAffinity=9 ExecStart=/bin/true >/etc/systemd/system/stopped.service
state start
try dry epyctop pin unit:db 12-15 --exclusive --dry-run
try pin epyctop pin unit:db 12-15 --exclusive --format json
target=unit:db
if [[ $(<pin.status) != 0 ]]; then
    state refused
    try recipe bash -c "$(grep -oP 'run: \K.*' pin.err)"
    pids[db]=$(main_pid db)
    target=unit:db_exclusive.slice
fi
service later
try intruder taskset -acp 12-15 "$pid"
systemctl daemon-reload
state pinned
try repeated epyctop pin $target 12-15 --exclusive
try undo epyctop undo
state undone
find /etc/systemd/system.control /run/systemd/system.control /run/systemd/system -path '*/db*' -type f >undone.files 2>/dev/null || true

try last-core epyctop pin $target 1-15 --exclusive
try given epyctop pin $target 0-3 --exclusive
try stopped epyctop pin $target 8-11 --exclusive
taskset -acp 5 "${pids[free]}" >/dev/null
try mask epyctop pin $target 4-7 --exclusive
taskset -acp 0-15 "${pids[free]}" >/dev/null
[[ $target == unit:db ]] || exit 0

epyctop pin unit:db 12-15 --exclusive >/dev/null
epyctop pin unit:free 4-7 --exclusive >/dev/null
try second-undo epyctop undo
state second-undone
restart db
state restarted
epyctop undo --list >restarted.list
try restarted-undo epyctop undo
state restarted-undone

try persist epyctop pin unit:db 12-15 --exclusive --persist
restart db
state persisted
try persist-undo epyctop undo
restart db
state persist-undone
