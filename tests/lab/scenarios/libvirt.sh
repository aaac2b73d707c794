#!/usr/bin/env bash
# libvirt's QEMU driver starts planned domains, and the hook script for Proxmox pins a guest. It needs --devices.
# shellcheck source=tests/lab/scenarios/libvirtd.sh
source "${0%/*}/libvirtd.sh"
address() { echo "<address domain='0' bus='0x$1' slot='0' function='0'/>"; }
# with_devices BUS...: the domain on standard input, with those devices of the host.
with_devices() {
    local bus devices=''
    for bus; do devices+="<hostdev mode='subsystem' type='pci'><source>$(address "$bus")</source></hostdev>"; done
    sed "s|</devices>|$devices&|"
}

epyctop plan vm --vcpus 4 --memory 128M --name web --iothreads 2 --near eth0 --near nvme0 >web.xml 2>web.txt
emulated web.xml >/tmp/web.xml
wait_for virsh -q list
virsh create --paused /tmp/web.xml
pid=$(</run/libvirt/qemu/web.pid)
threads "$pid" >web.threads
cp "/proc/$pid/numa_maps" web.numa_maps
check web
try again epyctop plan vm --into web.xml --near eth0 --near nvme0
open_screen epyctop
press 5
see 'web +[0-9]+ +4 '
close_screen
virsh destroy web

# The manual's recipe, on a guest whose console has a password and which has only half of its vCPUs and memory.
cat >/tmp/defined.xml <<'XML'
<domain type='qemu'><name>web</name><memory unit='MiB' dumpCore='off'>128</memory><currentMemory unit='MiB'>64</currentMemory>
<vcpu current='1'>2</vcpu><os><type arch='x86_64' machine='q35'>hvm</type></os>
<devices><graphics type='vnc' passwd='s3cret'><listen type='socket'/></graphics><video><model type='none'/></video></devices></domain>
XML
virsh define /tmp/defined.xml
grep '^virsh ' "${0%/*}/../../../docs/plan-a-guest.md" >/tmp/recipe
try recipe bash -ec 'mkdir /tmp/private; cd /tmp/private; source /tmp/recipe; stat -c %a web.xml'
virsh dumpxml web >recipe-defined.xml
virsh start --paused web
virsh dumpxml --security-info web >recipe.xml
virsh destroy web
virsh undefine web

# No guest can use the CPUs of another cgroup's partition.
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/own
echo 0-9 >/sys/fs/cgroup/own/cpuset.cpus
echo root >/sys/fs/cgroup/own/cpuset.cpus.partition
epyctop plan vm --vcpus 2 --memory 64M >beside-partition.xml
epyctop record /tmp/partition.etop -n 1 -i 0.1
echo member >/sys/fs/cgroup/own/cpuset.cpus.partition
rmdir /sys/fs/cgroup/own
epyctop --replay /tmp/partition.etop plan vm --vcpus 2 --memory 64M >recorded-partition.xml

# The disk is on node 3 and the drive on node 0. There is no IOMMU, so emulated cards stand in for them at the start.
epyctop plan vm --vcpus 2 --memory 64M 2>/dev/null | with_devices 41 | epyctop plan vm --into - >one.xml
epyctop plan vm --vcpus 4 --memory 64M 2>/dev/null | with_devices 41 81 | epyctop plan vm --into - >two.xml
emulated two.xml | perl -0pe 's|<hostdev.*?</source>(.*?)</hostdev>|<interface type="user"><model type="virtio"/><rom enabled="no"/>$1</interface>|sg' >/tmp/two.xml
virsh create --paused /tmp/two.xml
tr '\0' '\n' <"/proc/$(</run/libvirt/qemu/guest.pid)/cmdline" >two.arguments
virsh destroy guest
try unknown epyctop plan vm --vcpus 2 --memory 64M --near eth7

qm() { echo "$@" >qm.txt; }
epyctop plan vm --vcpus 2 --memory 64M --format proxmox --name 100 --on node:1 >proxmox.sh
# shellcheck source=/dev/null
source proxmox.sh
mkdir -p /var/run/qemu-server
qemu-system-x86_64 -accel tcg,thread=multi -smp 2 -m 64 -name pve,debug-threads=on -S -display none -nodefaults -daemonize \
    -pidfile /var/run/qemu-server/100.pid
try hook /var/lib/vz/snippets/epyctop-100.sh 100 post-start
threads "$(</var/run/qemu-server/100.pid)" >hook.threads
kill "$(</var/run/qemu-server/100.pid)"

launch taskset -c 4 workload /tmp/ready vcpus=1 memory=8 -name gpu -device vfio-pci,host=41:00.0 -object sev-guest,policy=0x3
check remote
epyctop --format json -n 1 >encrypted.json
try encrypted epyctop pin "$pid" node:3 --migrate
finish
