# shellcheck shell=bash
# What the scenarios of the managers share. Each defines `pid_of NAME`, which prints a process of that workload, and
# `restart NAME`. Where the advice may name an edit, it defines `edit NAME ADVICE`, which makes that edit and restarts.
# shellcheck source=tests/lab/scenarios/common.sh
source "${BASH_SOURCE%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
# A manager takes long to start a workload here, above all under a quota.
wait_seconds=400
# systemd would run these at each reload.
rm -rf /usr/lib/systemd/{system,user}-generators /lib/systemd/{system,user}-generators /usr/lib/systemd/user-environment-generators

cgroup_of() { echo "/sys/fs/cgroup$(sed -n 's/^0:://p' "/proc/$1/cgroup")"; }
has_pid() { [[ $(pid_of "$1" 2>/dev/null) -gt 0 ]]; }

# look NAME: what the kernel gives the workload. Its quota is the lowest on the path of its cgroup, in CPUs.
look() {
    local pid folder files=()
    wait_for has_pid "$1"
    pid=$(pid_of "$1")
    folder=$(cgroup_of "$pid")${quota_cgroup:+/../$quota_cgroup}
    folder=$(realpath "$folder")
    while [[ $folder != /sys/fs/cgroup ]]; do
        [[ -e $folder/cpu.max ]] && files+=("$folder/cpu.max")
        folder=${folder%/*}
    done
    echo "cpus=$(masks "$pid" | cut -d' ' -f2 | sort -u | xargs)"
    echo "nodes=$(sed -n 's/^Mems_allowed_list:\s*//p' "/proc/$pid/status")"
    echo "quota=$(awk '$1 != "max" { print $1 / $2 }' "${files[@]}" /dev/null | sort -g | head -n 1)"
}

# follow CASE NAME: runs CASE.command as it was printed, and makes the edit of CASE.advice if that names one.
follow() {
    look "$2" >"$1.before"
    if [[ -s $1.command ]]; then
        try "$1" bash "$1.command"
        look "$2" >"$1.now"
    fi
    if grep -qE 'To keep (it|a higher quota after a restart), ([^r]|r[^u])' "$1.advice"; then
        edit "$2" "$(<"$1.advice")"
    else
        restart "$2"
    fi
    look "$2" >"$1.restarted"
}

# pin_advice CASE TARGET SELECTOR [FLAG]...: a dry run, so that only the manager's command changes anything.
pin_advice() {
    epyctop pin "${@:2}" --dry-run --format json >"$1.json" 2>"$1.json.err" || true
    jq -r '.warnings[] | select(.id == "managed") | .message' "$1.json" >"$1.advice"
    sed -n 's/.*, run: //p' "$1.advice" >"$1.command"
}

# keep_pin CASE NAME TARGET: for CPU 4-7, which are node 1.
keep_pin() {
    wait_for has_pid "$2"
    pin_advice "$1" "${3:-$(pid_of "$2")}" node:1
    follow "$1" "$2"
}

# quota_advice CASE CGROUP: the finding, while a busy process runs in that cgroup.
quota_advice() {
    (echo $BASHPID >"$2/cgroup.procs" && exec workload /tmp/ready busy=1) &
    local load=$!
    sleep 2
    try "$1-check" epyctop check --only cgroup-throttled -n 2 -i 1.2 --format json
    kill $load && { wait $load || true; }
    jq -r '.findings[0].message' "$1-check.out" >"$1.advice"
    jq -r '.findings[0].remedy' "$1-check.out" >"$1.command"
}

# raise_quota CASE NAME
raise_quota() {
    wait_for has_pid "$2"
    quota_advice "$1" "$(cgroup_of "$(pid_of "$2")")${quota_cgroup:+/../$quota_cgroup}"
    follow "$1" "$2"
}

# flags_in ADVICE: the flags of the edit, which comes before any command.
flags_in() { grep -oP -- '--[a-z-]+[ =][\w=%-]+' <<<"${1%%To set its*}" | xargs; }

busybox_root() {
    mkdir -p "$1"/{bin,usr/lib,etc,proc,sys,dev}
    cp /bin/busybox "$1/bin/"
    chroot "$1" /bin/busybox --install -s /bin
    echo ID=busybox >"$1/etc/os-release"
}
