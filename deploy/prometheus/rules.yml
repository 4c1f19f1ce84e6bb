# Each rule has a section of the same name in docs/operator/runbook.md.
groups:
  - name: lojaviva
    rules:
      - alert: LojavivaDown
        expr: up{job="lojaviva"} == 0 or absent(up{job="lojaviva"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Prometheus cannot read Lojaviva's metrics."
      - alert: PartDown
        expr: lojaviva_part_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No sign of life from the {{ $labels.part }}."
      - alert: CanarySilent
        expr: lojaviva_canary_age_seconds > 300
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No canary has passed through scheduler, check and outbox for five minutes."
      - alert: ChecksLate
        expr: lojaviva_check_lateness_seconds > 60
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Checks are running more than a minute late."
      - alert: MonitorsStale
        expr: lojaviva_stale_monitors > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Some monitors have no current result."
      - alert: CheckResultsLost
        expr: lojaviva_recent_result_problems > 10
        for: 8m
        labels: {severity: page}
        annotations:
          summary: "Check results keep being {{ $labels.problem }}."
      - alert: ClockSkewed
        expr: lojaviva_clock_skew_seconds > 30 or abs(timestamp(lojaviva_time_seconds) - lojaviva_time_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "A clock of the installation is wrong."
      - alert: MachineOffline
        expr: lojaviva_offline_machines > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "A checking machine cannot reach the internet."
      - alert: AlertsWaiting
        expr: lojaviva_backlog_age_seconds{queue=~"deliveries.*"} > 120 unless on (queue) lojaviva_queue_paused == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Alerts in {{ $labels.queue }} have been due for over two minutes."
      - alert: DeliveriesFailing
        expr: lojaviva_recent_failed_attempts > 5 and lojaviva_recent_failed_attempts > lojaviva_recent_deliveries
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Most attempts to send by {{ $labels.channel }} are failing."
      - alert: WorkWaiting
        expr: lojaviva_backlog_age_seconds{queue!~"deliveries.*|checks"} > 900 unless on (queue) lojaviva_queue_paused == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Work in {{ $labels.queue }} has been due for over 15 minutes."
      - alert: SyncBehind
        expr: lojaviva_stale_connections > 0.5 * lojaviva_connections
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Most {{ $labels.marketplace }} connections are behind."
      - alert: BreakersOpen
        expr: lojaviva_open_breakers >= 5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Calls to several destinations of {{ $labels.queue }} keep failing."
      - alert: DeadLettersGrowing
        expr: delta(lojaviva_dead_letters[1h]) > 10
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Dead letters of {{ $labels.kind }} are piling up."
      - alert: ProviderLeftPaused
        expr: lojaviva_queue_paused == 1
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} has been paused for two hours."
      - alert: PagesSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(lojaviva_request_duration_seconds_bucket{kind="page"}[10m]))) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "One page in twenty takes over a second."
      - alert: RequestsFailing
        expr: increase(lojaviva_request_errors_total[10m]) > 10
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "Requests of kind {{ $labels.kind }} are ending in server errors."
      - alert: DiskAlmostFull
        expr: lojaviva_disk_free_bytes < 2^30
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The data directory's disk has under 1 GiB free."
      - alert: DiskFilling
        expr: lojaviva_disk_free_bytes < 5 * 2^30 or predict_linear(lojaviva_disk_free_bytes[6h], 86400) < 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The data directory's disk has under 5 GB free, or will be full within a day."
