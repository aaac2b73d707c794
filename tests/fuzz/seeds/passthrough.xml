<domain type='kvm'>
  <name>db</name>
  <maxMemory slots='4' unit='GiB'>8</maxMemory>
  <memory unit='GiB'>5</memory>
  <memtune><hard_limit unit='GiB'>6</hard_limit></memtune>
  <vcpu>8</vcpu>
  <iothreads>2</iothreads>
  <iothreadids><iothread id='5'/></iothreadids>
  <cputune><iothreadpin iothread='5' cpuset='3'/></cputune>
  <os><type arch='x86_64' machine='pc-q35-8.2'>hvm</type></os>
  <features><acpi/></features>
  <cpu><numa><cell id='0' cpus='0-7' memory='4' unit='GiB'/></numa></cpu>
  <devices>
    <disk type='file'><driver name='qemu' iothread='5'/><source file='/srv/db.img'/><target dev='vda' bus='virtio'/></disk>
    <controller type='pci' index='0' model='pcie-root'/>
    <controller type='pci' index='1' model='pcie-root-port'/>
    <hostdev mode='subsystem' type='pci' managed='yes'>
      <source><address domain='0x0000' bus='0x41' slot='0x00' function='0x0'/></source>
      <address type='pci' domain='0x0000' bus='0x01' slot='0x00' function='0x0'/>
    </hostdev>
    <interface type='hostdev' managed='yes'>
      <source><address type='pci' domain='0x0000' bus='0xc1' slot='0x00' function='0x0'/></source>
    </interface>
    <memory model='dimm'><target><size unit='GiB'>1</size><node>0</node></target></memory>
  </devices>
</domain>
