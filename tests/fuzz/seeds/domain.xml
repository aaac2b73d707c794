<?xml version="1.0" encoding="UTF-8"?>
<!-- Edit with virsh. -->
<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>db &amp; co</name>
  <description><![CDATA[</cpu>]]></description>
  <maxMemory slots='4' unit='GiB'>8</maxMemory>
  <memory unit='KiB'>1048576</memory>
  <memoryBacking><hugepages/></memoryBacking>
  <vcpu>2</vcpu>
  <vcpus><vcpu id='0' enabled='yes'/></vcpus>
  <cputune>
    <vcpupin vcpu='0' cpuset='3'/>
    <iothreadpin iothread='1' cpuset='2'/>
  </cputune>
  <os><type arch='x86_64' machine='pc-q35-7.2'>hvm</type></os>
  <features />
  <cpu mode="host-passthrough">
    <cache mode='passthrough'/>
    <feature policy='disable' name='topoext'/>
    <numa><cell id='0' cpus='0-1' memory='1048576' memAccess='shared'/></numa>
  </cpu>
  <devices></devices>
  <qemu:commandline><qemu:arg value='-S'/></qemu:commandline>
</domain>
