# shellcheck shell=bash
# What the scenarios share. They run in the guest, and leave what they see in $OUT for the tests on the host.
set -eu
cd "$OUT"

as_nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }

# wait_for COMMAND...: until it succeeds.
wait_for() {
    local deadline=$((SECONDS + ${wait_seconds:-90}))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "never saw: $*" >&2; screen >&2; exit 1; }
        sleep 0.3
    done
}

# launch COMMAND...: a command that ends in `workload /tmp/ready OPTIONS`. Sets $pid.
launch() {
    rm -f /tmp/ready
    "$@" &
    pid=$!
    wait_for test -e /tmp/ready
}

finish() { kill "$pid"; wait "$pid" || true; }

# masks PID: each thread's tid and mask.
masks() { grep -sH Cpus_allowed_list /proc/"$1"/task/*/status | sed 's|.*/task/||; s|/status.*:\s*| |'; }

set_online() { echo "$2" >"/sys/devices/system/cpu/cpu$1/online"; }

# The live view, in tmux at 80x24.
open_screen() { tmux -u new-session -d -x 80 -y 24 "$*"; }
screen() { tmux capture-pane -p; }
shows() { screen | grep -qE -- "$1"; }
see() { wait_for shows "$1"; }
press() { tmux send-keys "$@"; }
close_screen() { press q; wait_for eval '! tmux has-session 2>/dev/null'; }

# try NAME COMMAND...: keeps its output in NAME.out, its errors in NAME.err and its exit status in NAME.status.
try() {
    local name=$1 status=0
    shift
    "$@" >"$name.out" 2>"$name.err" || status=$?
    echo $status >"$name.status"
}

# verdict: what the workload says of its memory and of its busy threads.
verdict() {
    rm -f /tmp/ready.verdict
    kill -USR2 "$pid"
    wait_for test -s /tmp/ready.verdict
    cat /tmp/ready.verdict
}

check() { try "$1" epyctop check --format json -n 2 -i 1.2; }

# cure RULE: checks, runs the remedy that was printed for the rule, and checks again.
cure() {
    check "$1"
    grep -oP "\"id\":\"$1\",\"level.*?\"remedy\":\"\K[^\"]*" "$1.out" | head -1 >"$1.remedy"
    try "$1-remedy" bash "$1.remedy"
    sleep 1
    check "$1-cured"
}

# scrape FILE: of the server on its default port.
scrape() { (exec 3<>/dev/tcp/127.0.0.1/9755 && printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3 && cat <&3) 2>/dev/null >"$1"; }

# select_device NAME: goes down the list one row at a time. Until a key is pressed, the cursor follows the busiest.
select_device() {
    local title tries
    see 'Device +Node'
    press Home
    sleep 1
    until shows "─ $1 "; do
        title=$(screen | grep '^ ─ ')
        press j
        for ((tries = 10; tries > 0; tries--)); do
            screen | grep -qF -- "$title" || break
            sleep 0.5
        done
        ((tries > 0)) || press Home
    done
}

# irq_of NAME: of the virtio disk. Older kernels do not print a device's address in /proc/interrupts.
irq_of() {
    local vector
    for vector in /sys/bus/pci/devices/0000:41:00.0/msi_irqs/*; do
        if grep -q "$1" "/sys/kernel/irq/${vector##*/}/actions"; then echo "${vector##*/}" && return; fi
    done
}

# shmem: each node's KiB of shared memory.
shmem() { awk '$3 == "Shmem:" { print $4 }' /sys/devices/system/node/node*/meminfo; }

# start_unit NAME [SETTING]... -- OPTION...: a workload as a service, under --systemd. Sets $pid.
start_unit() {
    local name=$1 settings=()
    shift
    while [[ $1 != -- ]]; do settings+=("$1") && shift; done
    printf '%s\n' '[Service]' "${settings[@]}" "ExecStart=$(command -v workload) /tmp/ready ${*:2}" >"/etc/systemd/system/$name.service"
    rm -f /tmp/ready
    systemctl start "$name"
    wait_for test -e /tmp/ready
    pid=$(main_pid "$name")
}

main_pid() { systemctl show --value -p MainPID "$1"; }

# outgrow UNIT: its late threads begin to spin, and check --fix answers.
outgrow() {
    pid=$(main_pid "$1")
    masks "$pid" >outgrown.masks
    kill -ALRM "$pid"
    sleep 2
    check outgrown
    try widen epyctop check --fix --yes -n 2 -i 1.2
    kill -STOP "$pid"
    masks "$pid" >widened.masks
    systemctl show --value -p AllowedCPUs "$1" >widened.cpuset
}
