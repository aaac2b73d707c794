#!/usr/bin/env bash
# Each setting of tune, its undo, its file for the boot and its tuned profile. It needs --uncore and --systemd.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
cpu=/sys/devices/system/cpu
files=("$cpu"/cpu*/cpufreq/{scaling_governor,energy_performance_preference,boost} "$cpu/cpufreq/boost"
       "$cpu"/cpu*/cpuidle/state*/disable /sys/kernel/mm/{transparent_hugepage/{enabled,defrag},ksm/run}
       /proc/sys/{kernel/numa_balancing,vm/zone_reclaim_mode} /sys/devices/system/node/node*/hugepages/*/nr_hugepages)
state() { grep -H '' "${files[@]}" >"$1.state"; }
# change NAME ARGUMENT...: tunes, and undoes that from another process.
change() {
    try "$1" epyctop tune "${@:2}"
    state "$1"
    try "$1-undo" epyctop undo
    state "$1-undo"
}
all=(governor=powersave epp=power boost=off deepest-idle=C1 thp=never thp-defrag=defer numa-balancing=off zone-reclaim=on
     ksm=on hugepages-2m=10)

# Half of the CPUs start with a preference that the performance governor overwrites, and one without boost.
cpupower -c 8-15 frequency-set -g powersave >/dev/null
echo balance_power | tee "$cpu"/cpu{8..15}/cpufreq/energy_performance_preference >/dev/null
echo 0 >"$cpu/cpu3/cpufreq/boost"
state start
try list epyctop tune --format json
try table epyctop tune
try dry epyctop tune "${all[@]}" --dry-run
try wrong epyctop tune thp=never governor=fast
try stranger as_nobody epyctop tune thp=never
try read-only epyctop --read-only tune thp=never
# The idle states are written last here, and need a capability.
try failed setpriv --bounding-set=-sys_admin epyctop tune governor=powersave epp=power boost=off deepest-idle=C1
state refused

change all "${all[@]}" --format json
change performance governor=performance
try ccd epyctop tune governor=powersave epp=power boost=off deepest-idle=poll hugepages-2m=6 --cpus cpu:4,6
state ccd
cpupower -c 5 frequency-info -p >ccd.frequency
cpupower -c 5 idle-info >ccd.idle
epyctop undo >/dev/null
change gigantic hugepages-1g=1 thp=never
change greedy hugepages-2m=5000 --cpus node:1

for write in 2 20 40 50; do
    strace -qqfo /dev/null -e trace=write -e "inject=write:signal=KILL:when=$write" epyctop tune "${all[@]}" >/dev/null || true
    state "killed-$write"
    try "killed-$write-undo" epyctop undo
    state "killed-$write-undo"
done

# As after a reboot: the kernel has its old values, there is another boot id, and /run is empty.
try persist epyctop tune "${all[@]:0:4}" --persist
try persist epyctop tune "${all[@]:4}" --persist
cp /etc/tmpfiles.d/epyctop.conf /tmp/
cp -a /var/lib/epyctop /tmp/lasting
epyctop undo --all >/dev/null
state rebooted
cp /tmp/epyctop.conf /etc/tmpfiles.d/
cp -a /tmp/lasting/. /var/lib/epyctop
cat /proc/sys/kernel/random/uuid >/tmp/boot_id
mount --bind /tmp/boot_id /proc/sys/kernel/random/boot_id
try boot systemd-tmpfiles --create --remove --boot /etc/tmpfiles.d/epyctop.conf
state boot
try boot-undo epyctop undo --all
state boot-undo
ls /etc/tmpfiles.d >tmpfiles.txt

mkdir -p /etc/tuned/epyctop /run/tuned
echo throughput-performance >/etc/tuned/active_profile
epyctop tune "${all[@]}" --format tuned | tee /etc/tuned/epyctop/tuned.conf >profile.txt
tuned --no-dbus --profile epyctop --log /tmp/tuned.log --daemon
wait_for grep -qs "static tuning from profile 'epyctop' applied" /tmp/tuned.log
cp /tmp/tuned.log .
state tuned
try beside-tuned epyctop tune thp=always --dry-run
