# shellcheck shell=bash
# Starts libvirt's daemon, for domains under the emulator.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
id libvirt-qemu &>/dev/null || useradd --system libvirt-qemu
mkdir -p /var/log/libvirt /etc/libvirt
printf '%s\n' 'user="root"' 'group="root"' 'security_driver="none"' 'namespaces=[]' 'stdio_handler="file"' \
    'cgroup_controllers=[]' >/etc/libvirt/qemu.conf
libvirtd -d
threads() { for task in /proc/"$1"/task/*; do echo "$(<"$task/comm")=$(grep -oP 'Cpus_allowed_list:\s*\K.*' "$task/status")"; done; }
emulated() { sed "s/type='kvm'/type='qemu'/; /topoext/d; s/<cpu mode='host-model'/<cpu/" "$1"; }
