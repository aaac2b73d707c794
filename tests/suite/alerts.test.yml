# For `promtool test rules`. Host a has every trouble, and host b is merely busy.
rule_files: [../../assets/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="epyctop", instance="a"}', values: 0x30 }
      - { series: 'up{job="epyctop", instance="b"}', values: 1x30 }
      - { series: 'epyctop_findings{instance="a", rule="remote-memory", level="warn"}', values: 1x30 }
      - { series: 'epyctop_findings{instance="b", rule="remote-memory", level="warn"}', values: 0x30 }
      - { series: 'epyctop_findings{instance="b", rule="governor", level="note"}', values: 1x30 }
      - { series: 'epyctop_cpu_seconds_total{instance="a", ccx="0"}', values: 0+960x30 }
      - { series: 'epyctop_cpu_seconds_total{instance="a", ccx="1"}', values: 0+960x30 }
      - { series: 'epyctop_cpu_seconds_total{instance="b", ccx="0"}', values: 0+960x30 }
      - { series: 'epyctop_cpu_busy_seconds_total{instance="a", ccx="0"}', values: 0+940x30 }
      - { series: 'epyctop_cpu_busy_seconds_total{instance="a", ccx="1"}', values: 0+5x30 }
      - { series: 'epyctop_cpu_busy_seconds_total{instance="b", ccx="0"}', values: 0+960x30 }
      - { series: 'epyctop_node_allocations_total{instance="a", node="1", kind="foreign"}', values: 0+90000x30 }
      - { series: 'epyctop_node_allocations_total{instance="b", node="1", kind="hit"}', values: 0+90000x30 }
      - { series: 'epyctop_dram_bytes_total{instance="a", socket="0"}', values: 0+24000x30 }
      - { series: 'epyctop_dram_bytes_total{instance="b", socket="0"}', values: 0+12000x30 }
      - { series: 'epyctop_dram_peak_bytes_per_second{instance="a", socket="0"}', values: 460x30 }
      - { series: 'epyctop_dram_peak_bytes_per_second{instance="b", socket="0"}', values: 460x30 }
      - { series: 'epyctop_socket_limited{instance="a", socket="0", cause="PPT"}', values: 1x30 }
      - { series: 'epyctop_socket_limited{instance="a", socket="1", cause="cHTC"}', values: 1x30 }
      - { series: 'epyctop_socket_limited{instance="b", socket="0", cause="PPT"}', values: 0x30 }
      - { series: 'epyctop_socket_limited{instance="b", socket="0", cause="part maximum"}', values: 1x30 }
      - { series: 'epyctop_cpu_dram_fills_total{instance="a", node="1"}', values: 0+900000000x30 }
      - { series: 'epyctop_cpu_remote_dram_fills_total{instance="a", node="1"}', values: 0+600000000x30 }
      - { series: 'epyctop_cpu_dram_fills_total{instance="b", node="1"}', values: 0+900000000x30 }
      - { series: 'epyctop_cpu_remote_dram_fills_total{instance="b", node="1"}', values: 0+300000000x30 }
    alert_rule_test:
      - { eval_time: 10m, alertname: EpycWarning, exp_alerts: [] }
      - eval_time: 25m
        alertname: EpyctopDown
        exp_alerts:
          - exp_labels: { severity: warning, job: epyctop, instance: a }
            exp_annotations: { summary: epyctop on a does not answer }
      - eval_time: 25m
        alertname: EpycWarning
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, rule: remote-memory, level: warn }
            exp_annotations: { summary: a breaks the rule remote-memory; epyctop check names the remedy }
      - eval_time: 25m
        alertname: EpycCcxSaturated
        exp_alerts:
          - exp_labels: { severity: info, instance: a, ccx: "0" }
            exp_annotations: { summary: "CCX 0 of a is full, while the host is under half used" }
      - eval_time: 25m
        alertname: EpycNodeSpilling
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, node: "1", kind: foreign }
            exp_annotations: { summary: Allocations for node 1 of a go to other nodes }
      - eval_time: 25m
        alertname: EpycMemoryBandwidthSaturated
        exp_alerts:
          - exp_labels: { severity: info, instance: a, socket: "0" }
            exp_annotations: { summary: The memory of socket 0 of a is near its peak }
      - eval_time: 25m
        alertname: EpycPowerLimited
        exp_alerts:
          - exp_labels: { severity: info, instance: a, socket: "0", cause: PPT }
            exp_annotations: { summary: Socket 0 of a is held back by PPT }
      - eval_time: 25m
        alertname: EpycThermalLimited
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, socket: "1", cause: cHTC }
            exp_annotations: { summary: Socket 1 of a is too hot; check its cooling }
      - eval_time: 25m
        alertname: EpycRemoteTraffic
        exp_alerts:
          - exp_labels: { severity: info, instance: a, node: "1" }
            exp_annotations: { summary: Node 1 of a reads mostly from other nodes }
