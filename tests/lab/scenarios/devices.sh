#!/usr/bin/env bash
# The devices and DIMMs beside lspci and dmidecode, and a suspended device that must stay asleep.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

epyctop --format json -n 1 -i 0.2 --save devices.etop >snapshot.json
lspci -D -vv -nn -k >lspci.txt
dmidecode --type 17 >dmidecode.txt
dmidecode --string bios-version >bios.txt
as_nobody epyctop --format json -n 1 -i 0.2 >user.json
for name in eth0 nvme0 nvme0n1 vda; do echo "$name $(epyctop cpus dev:$name)"; done >cpus.txt

# The emulated card cannot signal a wake-up, so the kernel suspends it only without its driver.
card=$(realpath /sys/class/net/eth0/device)
echo "${card##*/}" >"$card/driver/unbind"
echo auto >"$card/power/control"
wait_for grep -qx suspended "$card/power/runtime_status"
cat "$card/power/runtime_active_time" >awake.txt
strace -f -e trace=open,openat -o opened.txt epyctop --format json -n 1 -i 0.2 >suspended.json
cat "$card/power/runtime_active_time" >>awake.txt

open_screen epyctop
press 6
see 'c1:00.0 +2 .*asleep'
screen >screen.txt
close_screen
