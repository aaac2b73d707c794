# Example rules for the metrics of `epyctop serve`. They assume a scrape job named epyctop.
groups:
  - name: epyctop
    rules:
      - record: ccx:epyctop_busy:ratio_rate5m
        expr: rate(epyctop_cpu_busy_seconds_total[5m]) / rate(epyctop_cpu_seconds_total[5m])

      - alert: EpyctopDown
        expr: up{job="epyctop"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "epyctop on {{ $labels.instance }} does not answer"

      - alert: EpycWarning
        expr: epyctop_findings{level="warn"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} breaks the rule {{ $labels.rule }}; epyctop check names the remedy"

      - alert: EpycCcxSaturated
        expr: >
          ccx:epyctop_busy:ratio_rate5m > 0.95
          and on (instance) avg by (instance) (ccx:epyctop_busy:ratio_rate5m) < 0.5
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "CCX {{ $labels.ccx }} of {{ $labels.instance }} is full, while the host is under half used"

      - alert: EpycNodeSpilling
        expr: rate(epyctop_node_allocations_total{kind="foreign"}[5m]) > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Allocations for node {{ $labels.node }} of {{ $labels.instance }} go to other nodes"

      # The following need `serve --counters uncore`, and the last of them `--counters all`.
      - alert: EpycMemoryBandwidthSaturated
        expr: rate(epyctop_dram_bytes_total[5m]) / epyctop_dram_peak_bytes_per_second > 0.7
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "The memory of socket {{ $labels.socket }} of {{ $labels.instance }} is near its peak"

      - alert: EpycPowerLimited
        expr: avg_over_time(epyctop_socket_limited{cause=~"PPT|TDC"}[5m]) > 0.9
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "Socket {{ $labels.socket }} of {{ $labels.instance }} is held back by {{ $labels.cause }}"

      - alert: EpycThermalLimited
        expr: avg_over_time(epyctop_socket_limited{cause=~"cHTC|PROCHOT"}[5m]) > 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Socket {{ $labels.socket }} of {{ $labels.instance }} is too hot; check its cooling"

      - alert: EpycRemoteTraffic
        expr: >
          sum by (instance, node) (rate(epyctop_cpu_remote_dram_fills_total[5m])) > 1e6
          and sum by (instance, node) (rate(epyctop_cpu_remote_dram_fills_total[5m]))
          / sum by (instance, node) (rate(epyctop_cpu_dram_fills_total[5m])) > 0.5
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "Node {{ $labels.node }} of {{ $labels.instance }} reads mostly from other nodes"
