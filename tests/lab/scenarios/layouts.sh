#!/usr/bin/env bash
# libvirt's QEMU driver starts a domain of each layout.
# shellcheck source=tests/lab/scenarios/libvirtd.sh
source "${0%/*}/libvirtd.sh"
# start NAME FLAG...
start() {
    epyctop plan vm --name "$1" --memory 128M "${@:2}" >"$1.xml" 2>"$1.txt"
    emulated "$1.xml" >/tmp/domain.xml
    virsh create --paused /tmp/domain.xml
    threads "$(<"/run/libvirt/qemu/$1.pid")" >"$1.threads"
}
alone() { start "$@" && virsh destroy "$1"; }

wait_for virsh -q list
alone no-smt --vcpus 4 --no-smt --reserve-cores 0
alone spread --vcpus 8 --spread --reserve-cores 0
alone per-ccx --vcpus 4 --reserve-per ccx
alone lone --vcpus 1
alone first-threads --vcpus 2 --on 4,6 --reserve-cores 0
for name in first second third fourth; do start $name --vcpus 6 --overcommit 2; done
try full epyctop plan vm --memory 128M --vcpus 2 --overcommit 2
