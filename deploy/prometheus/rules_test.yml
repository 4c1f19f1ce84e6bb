# promtool test rules rules_test.yml
rule_files: [rules.yml]

tests:
  - name: waiting alerts page the operator, unless their queue is paused
    interval: 1m
    input_series:
      - {series: 'lojaviva_backlog_age_seconds{queue="deliveries-email"}', values: 0+60x10}
      - {series: 'lojaviva_backlog_age_seconds{queue="deliveries-sms"}', values: 0+60x10}
      - {series: 'lojaviva_queue_paused{queue="deliveries-email"}', values: 0x10}
      - {series: 'lojaviva_queue_paused{queue="deliveries-sms"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: AlertsWaiting}
      - eval_time: 6m
        alertname: AlertsWaiting
        exp_alerts:
          - exp_labels: {severity: page, queue: deliveries-email}
            exp_annotations:
              summary: Alerts in deliveries-email have been due for over two minutes.

  - name: a restart pages nobody
    interval: 1m
    input_series:
      - {series: 'lojaviva_part_up{part="workers"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: PartDown}
      - eval_time: 5m
        alertname: PartDown
        exp_alerts:
          - exp_labels: {severity: page, part: workers}
            exp_annotations:
              summary: No sign of life from the workers.

  - name: lost results page only if they continue
    interval: 1m
    input_series:
      - {series: 'lojaviva_recent_result_problems{problem="discarded"}', values: 30x10}
      - {series: 'lojaviva_recent_result_problems{problem="late"}', values: 900x5 0x4}
    alert_rule_test:
      - eval_time: 9m
        alertname: CheckResultsLost
        exp_alerts:
          - exp_labels: {severity: page, problem: discarded}
            exp_annotations:
              summary: Check results keep being discarded.

  - name: a clock that the database shares is compared with that of Prometheus
    interval: 1m
    input_series:
      - {series: lojaviva_clock_skew_seconds, values: 0x6}
      - {series: lojaviva_time_seconds, values: 0+60x3 11040+60x2}
    alert_rule_test:
      - {eval_time: 3m, alertname: ClockSkewed}
      - eval_time: 6m
        alertname: ClockSkewed
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: A clock of the installation is wrong.
