#!/usr/bin/env bash
# Changes and undos beside other writers, offline CPUs and processes that come and go. It needs --systemd.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
cgroups=/sys/fs/cgroup
members() { for member in $(<"$cgroups/$1/cgroup.procs"); do masks "$member"; done; }
enter() { mkdir -p "$cgroups/$1" && echo "$2" >"$cgroups/$1/cgroup.procs"; }

start_unit neighbour CPUAffinity=8-9 -- idle=1
neighbour=$pid
start_unit web -- idle=1
try first-cpuset epyctop pin unit:web 4-7 --persist
masks "$neighbour" >neighbour-pinned.txt
epyctop undo >/dev/null
masks "$neighbour" >neighbour-undone.txt

epyctop pin unit:neighbour 8 --persist >/dev/null
systemctl restart neighbour
epyctop undo >/dev/null
masks "$(main_pid neighbour)" >restarted.txt

sleep 600 &
enter lxc/101/system.slice/web.service $!
try namesake epyctop pin unit:web 4-7
{ masks $!; masks "$pid"; } >namesake.txt
epyctop undo >/dev/null
kill $!

try moved epyctop pin unit:neighbour 4-7 --persist
systemctl set-property neighbour AllowedCPUs=12-13
echo LimitNOFILE=4321 >>/etc/systemd/system/neighbour.service.d/49-epyctop-CPUAffinity.conf
systemctl stop neighbour
try stopped epyctop undo unit:neighbour
systemctl start neighbour
systemctl show -p AllowedCPUs -p LimitNOFILE neighbour >later-choice.txt

mount --bind /etc /etc
mount -o remount,bind,ro /etc
try read-only-etc epyctop pin unit:web 4-7 --persist
masks "$pid" >read-only-etc.txt
umount -l /etc

mkdir $cgroups/batch
bash -c "echo \$\$ >$cgroups/batch/cgroup.procs; until [ -e /tmp/stop ]; do (sleep 600 &); sleep 0.3; done" &
sleep 1
try newcomers epyctop pin cgroup:/batch 4-7
sleep 1
touch /tmp/stop
wait $!
members batch >newcomers.txt
try orphans epyctop undo cgroup:/batch
members batch >orphans.txt
xargs kill <$cgroups/batch/cgroup.procs

launch workload /tmp/ready idle=1
mkdir -p $cgroups/app/{io,compute}
echo threaded | tee $cgroups/app/{io,compute}/cgroup.type >/dev/null
enter app/io "$pid"
masks "$pid" | sort -n | tail -n 1 | cut -d ' ' -f 1 >$cgroups/app/compute/cgroup.threads
try threaded epyctop pin cgroup:/app/compute 4-7
masks "$pid" >threaded.txt
epyctop undo >/dev/null
finish

launch workload /tmp/ready
echo "$pid" >$cgroups/cgroup.procs
taskset -pc 4-5 "$pid" >/dev/null
epyctop pin "$pid" 0-1 >/dev/null
set_online 5 0
try offline epyctop undo
set_online 5 1
try online epyctop undo
masks "$pid" >online.txt
finish

# udev says what it would run for a driver that is loaded late.
epyctop tune deepest-idle=POLL --persist >/dev/null
try udev udevadm test --action=add /sys/module/processor
epyctop undo >/dev/null
find /etc/udev/rules.d /etc/tmpfiles.d -name '*epyctop*' >left.txt
