#!/usr/bin/env bash
# Runs the live view, two recorders and two servers through so many rounds of bad days.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
rounds=$1
cd /tmp
launch taskset -c 2 workload /tmp/ready busy=1 memory=80
declare -A pids

# keep NAME COMMAND...: starts it, and notes its pid and in the end its status.
keep() {
    local name=$1
    shift
    # shellcheck disable=SC2016 # For the inner shell.
    (try "$OUT/$name" bash -c 'echo $$ >"$0.pid"; exec "$@"' "$name" "$@") &
    wait_for test -s "$name.pid"
    pids[$name]=$(<"$name.pid")
}
keep record-perf epyctop record perf.etop
keep record-msr prlimit --nofile=32:32 setpriv --bounding-set=-sys_resource epyctop record msr.etop --clock msr
keep serve-perf epyctop serve --listen 9001 --per cpu
keep serve-rdpru setpriv --reuid=65534 --regid=65534 --clear-groups epyctop serve --listen 9002 --per cpu
# Under a shell, as tmux would continue a stopped child of its own at once.
open_screen "bash -c 'echo \$\$ >live.pid; exec epyctop 2>$OUT/live.err'; echo \$? >$OUT/live.status"
see 'Here now'
pids[live]=$(<live.pid)

scrape() {
    local before after
    read -r before _ </proc/uptime
    busybox wget -qO page "http://127.0.0.1:$2/metrics" || return
    read -r after _ </proc/uptime
    { echo "# SCRAPED $before $after" && cat page; } >>"$1.metrics"
}
wait_for scrape serve-perf 9001
wait_for scrape serve-rdpru 9002

# After each blow: a scrape of each server, and the next tab.
look() {
    sleep 1
    scrape serve-perf 9001
    scrape serve-rdpru 9002
    press Tab
}

measure() {
    local name descriptors threads
    for name in "${!pids[@]}"; do
        descriptors=(/proc/"${pids[$name]}"/fd/*) threads=(/proc/"${pids[$name]}"/task/*)
        echo "$name $(awk '/RssAnon/ { print $2 }' "/proc/${pids[$name]}/status") ${#descriptors[@]} ${#threads[@]}"
    done >>usage.txt
}

for ((round = 0; round < rounds; round++)); do
    # CPU 8 is the first to be asked for its socket's energy. Every other round takes a whole node away.
    cpus=(8 $((3 + round % 5)))
    ((round % 2 == 0)) || cpus=(12 13 14 15)
    for cpu in "${cpus[@]}"; do set_online "$cpu" 0; done
    look
    for cpu in "${cpus[@]}"; do set_online "$cpu" 1; done
    look

    echo off >/sys/devices/system/cpu/smt/control
    look
    echo on >/sys/devices/system/cpu/smt/control

    workload /tmp/churning churn=1 &
    churner=$!
    for _ in {1..20}; do /bin/true; done
    look
    kill $churner
    wait $churner || true

    # Longer than an energy register can go unread, and with a CPU that goes and returns meanwhile.
    kill -STOP "${pids[@]}"
    set_online 10 0
    sleep 4
    set_online 10 1
    kill -CONT "${pids[@]}"
    look

    step=(-86400 86400 -7 7)
    date --set "@$((EPOCHSECONDS + step[round % 4]))" >/dev/null
    look
    sleep 2
    measure
done

press 1
see 'Machine +0-3 '
press w
see 'Saved'
close_screen
kill -TERM "${pids[record-perf]}" "${pids[record-msr]}" "${pids[serve-perf]}" "${pids[serve-rdpru]}"
finish
wait
mv epyctop-*.etop live.etop
chmod 644 ./*.etop
cp ./*.etop ./*.metrics usage.txt "$OUT"
