#!/usr/bin/env bash
# epyctop in the dom0 of a real Xen, whose own parser reads the plan. It needs --xen.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
export LD_LIBRARY_PATH=$XEN/usr/lib/x86_64-linux-gnu:$XEN/usr/lib/xen-4.17/lib/x86_64-linux-gnu
try without-xl epyctop plan vm --vcpus 2 --memory 64M
PATH=$XEN/usr/lib/xen-4.17/bin:$PATH
mount -t xenfs xenfs /proc/xen
mkdir -p /run/xen{,stored} /var/lib/xen{,stored} /var/log/xen
cp -r "$XEN/etc/xen" /etc/
xenstored
xen-init-dom0
xl vcpu-pin 0 all 0-1
epyctop --format json -n 1 >snapshot.json
epyctop --snapshot -n 1 >snapshot.txt
try plan epyctop plan vm --vcpus 8 --memory 256M --reserve-cores 0 --name 'a "b"'
xl -N create plan.out >parsed.json
open_screen epyctop
see 'CPUs shown are virtual'
press 5
see 'Domain-0 +2 vCPUs, pinned to CPU 0-1'
close_screen
