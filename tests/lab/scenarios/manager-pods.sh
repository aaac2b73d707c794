#!/usr/bin/env bash
# A throttled container in a Guaranteed and in a Burstable pod, laid out as kubelet does it. The arguments are their UIDs.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
# pod NAME UID SLICES
pod() {
    local id folder=/sys/fs/cgroup name
    id=$(sha256sum <<<"$1" | cut -c1-64)
    mkdir -p /var/log/containers "/var/log/pods/shop_$1_$2"
    touch "/var/log/containers/$1_shop_app-$id.log"
    for name in ${3//UID/${2//-/_}} "cri-containerd-$id.scope"; do
        echo +cpu >"$folder/cgroup.subtree_control"
        folder+=/$name
        mkdir -p "$folder"
    done
    echo 20000 >"${folder%/*}/cpu.max"
    echo 10000 >"$folder/cpu.max"
    quota_advice "$1" "$folder"
}
pod guaranteed "$1" 'kubepods.slice kubepods-podUID.slice'
pod burstable "$2" 'kubepods.slice kubepods-burstable.slice kubepods-burstable-podUID.slice'
