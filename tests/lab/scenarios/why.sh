#!/usr/bin/env bash
# Services that are slow for a known reason. It needs --uncore, --systemd and --slow-disk. why.sh PART...
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
own_cpus=12-15

why() { taskset -c $own_cpus epyctop why "$@"; }
# explain SCENE [TARGET]
explain() { why "${2:-unit:db}" --format json --duration 4 >"$1.json"; }
# show SCENE: as text too.
show() { explain "$1" && why unit:db >"$1.txt"; }
# apply SCENE: runs the cure of its first cause, and asks again.
apply() {
    jq -r '.causes[0].remedy' "$1.json" >"$1.remedy"
    try "$1-remedy" bash "$1.remedy"
    sleep 2
    explain "$1-cured" "${2:-unit:db}"
}
# run_unit NAME COMMAND [SETTING]...: for a command that never becomes ready.
run_unit() {
    rm -rf /etc/systemd/system{,.control}/"$1.service.d"
    printf '%s\n' '[Service]' KillSignal=SIGKILL "${@:3}" "ExecStart=$2" >"/etc/systemd/system/$1.service"
    systemctl daemon-reload
    systemctl start "$1"
}
# serve NAME OPTIONS [SETTING]...: like start_unit, for a name that an earlier scene has used.
serve() {
    rm -f /tmp/ready
    run_unit "$1" "$(command -v workload) /tmp/ready $2" "${@:3}"
    wait_for test -e /tmp/ready
    pid=$(main_pid "$1")
}
stop() { systemctl stop "$@"; }
# inside CGROUP COMMAND...: becomes the command.
inside() { echo 0 >"/sys/fs/cgroup/$1/cgroup.procs" && exec "${@:2}"; }
reader=(/bin/dd if=/dev/vda of=/dev/null bs=64k iflag=direct)

counters() {
    serve db 'busy=1 memory=64' CPUAffinity=2
    show alone
    stop db
    serve db busy=1 CPUAffinity=10
    show power
    stop db
}

cpus() {
    serve db busy=1 CPUQuota=20% CPUAffinity=0-3
    show quota
    stop db
    serve db busy=4 CPUQuota=20% AllowedCPUs=2
    explain quota-one-cpu
    as_nobody epyctop why unit:db --format json --duration 4 >quota-nobody.json
    stop db

    serve db busy=4 AllowedCPUs=0-1
    show cpuset
    prlimit --nofile=32:32 setpriv --bounding-set=-sys_resource epyctop why unit:db --format json >few-descriptors.json
    epyctop --snapshot --format json -n 2 >cpuset-snapshot.json
    apply cpuset
    stop db

    serve db 'busy=4 node3=100' AllowedCPUs=0-1
    show two
    stop db

    # The emulator sets the hypervisor flag, under which the rule on SMT is silent.
    sed 's/ hypervisor//' /proc/cpuinfo >/tmp/cpuinfo
    mount --bind /tmp/cpuinfo /proc/cpuinfo
    serve backup busy=1 CPUAffinity=1
    serve db busy=1 CPUAffinity=0
    show smt
    apply smt
    umount /proc/cpuinfo
    stop db backup

    serve db 'idle=2 waking=1' CPUAffinity=10
    show asleep
    stop db

    launch taskset -c 2 workload /tmp/ready vcpus=2 -name web -m 64
    explain guest guest:web
    finish
}

memory() {
    serve db 'busy=1 node3=100' CPUAffinity=0-3
    show remote
    stop db

    # A thread on each of three nodes, and all pages on the first.
    serve db 'busy=3 memory=100' CPUAffinity=0
    cpu=0
    for task in "/proc/$pid"/task/*; do
        ((${task##*/} == pid)) || { taskset -pc $cpu "${task##*/}" >/dev/null && cpu=$((cpu + 4)); }
    done
    explain one-sided
    apply one-sided
    stop db

    run_unit db "$(command -v workload) /tmp/never small=12" MemoryHigh=8M CPUAffinity=0-3
    wait_for grep -qE '^some avg10=[2-9][0-9]' /sys/fs/cgroup/system.slice/db.service/memory.pressure
    show memory
    apply memory
    stop db

    run_unit db "${reader[*]}" CPUAffinity=0-3
    show disk
    try iostat bash -c "$(jq -r '.causes[0].remedy' disk.json)"
    systemctl set-property db 'IOReadIOPSMax=/dev/vda 2'
    explain io-limit
    apply io-limit
    stop db

    echo +memory +io >/sys/fs/cgroup/cgroup.subtree_control
    mkdir /sys/fs/cgroup/{slow,tight}
    echo "$(</sys/block/vda/dev) riops=2" >/sys/fs/cgroup/slow/io.max
    inside slow taskset -c 2 "${reader[@]}" &
    pid=$!
    explain plain-io-limit cgroup:/slow
    apply plain-io-limit cgroup:/slow
    finish
    echo 8M >/sys/fs/cgroup/tight/memory.high
    inside tight taskset -c 2 workload /tmp/never small=12 &
    pid=$!
    wait_for grep -qE '^some avg10=[2-9][0-9]' /sys/fs/cgroup/tight/memory.pressure
    explain plain-memory cgroup:/tight
    apply plain-memory cgroup:/tight
    finish
}

neighbours() {
    serve backup busy=1 CPUAffinity=2
    try command why --format json -- taskset -c 2 timeout 4 workload /tmp/never busy=1
    stop backup

    # Taking CPUs offline makes a full host cheap to emulate.
    for cpu in {2..15}; do set_online "$cpu" 0; done
    # The emulated observer is slow enough to be a neighbour itself, so it keeps off the CPU of db.
    own_cpus=0
    # Its three threads weigh as much as db each, so the balanced way leaves one of them on CPU 1.
    serve backup busy=3 CPUWeight=300
    serve db busy=1 CPUAffinity=1
    show neighbour
    try preview epyctop pin unit:db 0 --dry-run --format json
    taskset -c $own_cpus epyctop record -n 3 neighbour.etop 2>/dev/null
    why --format json --duration 3 >list.json
    apply neighbour
    stop db backup

    own_cpus=0-1
    serve db busy=1
    serve backup busy=4 CPUWeight=400
    show full
    check full-check
    apply full
    stop db backup

    serve db busy=1 CPUWeight=10
    serve backup busy=2
    check yielding
    stop db backup
}

for part in "$@"; do "$part"; done
