<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x00000033" complete_cpuset="0x0000003f">
    <info name="DMIProductName" value="Model 7"/>
    <info name="OSRelease" value="6.12.0"/>
    <object type="Package" os_index="0">
      <info name="CPUVendor" value="AuthenticAMD"/>
      <info name="CPUFamilyNumber" value="25"/>
      <info name="CPUModelNumber" value="1"/>
      <info name="CPUModel" value="AMD EPYC 7000 3-Core Processor   "/>
      <object type="Group">
        <object type="NUMANode" os_index="0" subtype="GPUMemory" local_memory="1073741824"/>
        <object type="NUMANode" os_index="1" local_memory="8589934592">
          <page_type size="4096" count="2096128"/>
          <page_type size="2097152" count="2"/>
        </object>
        <object type="L3Cache" cache_size="33554432" depth="3">
          <object type="Core" os_index="0">
            <object type="PU" os_index="0"/>
            <object type="PU" os_index="1"/>
          </object>
        </object>
      </object>
      <object type="Group">
        <object type="NUMANode" os_index="2" local_memory="8589934592">
          <page_type size="4096" count="2096128"/>
          <page_type size="2097152" count="2"/>
        </object>
        <object type="L3Cache" cache_size="33554432" depth="3">
          <object type="Core" os_index="2">
            <object type="PU" os_index="4"/>
            <object type="PU" os_index="5"/>
          </object>
        </object>
        <object type="Bridge">
          <object type="PCIDev" pci_busid="0000:41:00.0">
            <object type="OSDev" name="eth0" osdev_type="2"/>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="3" kind="5" name="NUMALatency" indexing="os">
    <indexes length="6">1 2 0 </indexes>
    <u64values length="27">10 12 50 12 10 60 50 60 10 </u64values>
  </distances2>
</topology>
