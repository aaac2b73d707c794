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
