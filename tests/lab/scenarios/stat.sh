#!/usr/bin/env bash
# Runs `stat` and turbostat side by side with the same flags, while CPUs 2 and 13 are loaded.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
mkdir /tmp/ours && ln -s "$(command -v epyctop)" /tmp/ours/turbostat

# both NAME FLAGS...: the word FILE stands for a file of each one's own.
both() {
    local name=$1
    shift
    try "$name-theirs" turbostat "${@/FILE/$name-theirs.file}" &
    local theirs=$!
    try "$name-ours" /tmp/ours/turbostat "${@/FILE/$name-ours.file}"
    wait $theirs
}

both list --list
both rows --quiet --show CPU,Core,PkgWatt -i 0.2 -n 1
both cores --quiet --cpu core -i 0.2 -n 1
both packages --quiet --cpu package -i 0.2 -n 1
try named epyctop stat --quiet --show CCD,CCX,CPU -i 0.1 -n 1

epyctop stat --quiet -i 1 -n 4 >hotplug.out 2>hotplug.err &
wait_for test -s hotplug.out
set_online 5 0
wait $!
epyctop stat --quiet -i 1 -n 4 >returned.out &
wait_for test -s returned.out
set_online 5 1
wait $!

launch taskset -c 2 workload /tmp/ready busy=1
# A stop at the worst moment: just after the TSC of the loaded CPU is read, in the sweep that ends the first interval.
strace -o /dev/null -P /dev/cpu/2/msr -e trace=pread64 -e inject=pread64:delay_exit=3s:when=7 \
    epyctop stat --quiet --clock msr --show CPU,Avg_MHz,Bzy_MHz --cpu 2 -i 1 -n 2 >held-up.txt

launch taskset -c 13 workload /tmp/ready busy=1
both telegraf --quiet --interval 4 --show all -n 2
both perfspect -i 2 -n 2
both mmtests -i 4 -n 1
both sosreport --debug sleep 4
both summary --quiet -S -i 2 -n 2
both cpus --quiet --cpu 2,8..9,12-13 -i 2 -n 1
both hide --quiet --hide sysfs,Core,IRQ -i 2 -n 1
both joules --quiet -J -i 4 -n 1
both file -o FILE -i 2 -n 1
