#!/usr/bin/env bash
# libvirt's guests, defined and transient, with pins and with each kind of quota.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
systemctl start dbus.socket dbus.service
id libvirt-qemu &>/dev/null || useradd --system libvirt-qemu
mkdir -p /var/log/libvirt /etc/libvirt
printf '%s\n' 'user="root"' 'group="root"' 'security_driver="none"' 'namespaces=[]' 'stdio_handler="file"' \
    'cgroup_controllers=["cpu","cpuset","cpuacct"]' >/etc/libvirt/qemu.conf
libvirtd -d
wait_for virsh -q list

domain() {
    echo "<domain type='qemu'><name>web</name><uuid>11111111-2222-4333-8444-555555555555</uuid><memory unit='MiB'>32</memory>
          <vcpu>2</vcpu><iothreads>1</iothreads><cputune>$1</cputune><os><type arch='x86_64' machine='pc'>hvm</type></os>
          <devices><controller type='usb' model='none'/><memballoon model='none'/></devices></domain>" >/tmp/web.xml
}
pid_of() { cat /run/libvirt/qemu/web.pid; }
restart() { virsh -q destroy web 2>/dev/null || true; virsh -q start --paused web; }
define() { domain "$1" && virsh -q define /tmp/web.xml && restart; }
pins() { echo "<vcpupin vcpu='0' cpuset='$1'/><vcpupin vcpu='1' cpuset='$1'/><emulatorpin cpuset='$1'/><iothreadpin iothread='1' cpuset='$1'/>"; }

create() { domain "$1" && virsh -q create --paused /tmp/web.xml; }
# with_quota ELEMENT CGROUP
with_quota() {
    define "<$1>50000</$1>"
    quota_cgroup=$2 raise_quota "$1" web
}

case $1 in
    pins)
        define ''
        keep_pin plain web guest:web
        define "$(pins 0-1)"
        keep_pin pinned web guest:web
        ;;
    threads)
        with_quota quota vcpu0
        with_quota iothread_quota iothread1
        with_quota emulator_quota emulator
        ;;
    whole)
        edit() { virsh -q destroy web && create "$(pins 4-7)"; }
        create ''
        keep_pin transient web guest:web
        with_quota global_quota emulator
        ;;
esac
