# Run with `promtool test rules alerts_test.yml`. Where an alert fires, the replicas a and b both report, and it fires once.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: lag must last, and is not added up across replicas
    interval: 1m
    input_series:
      - series: rowmill_lag_seconds{job="rowmill", instance="a", pipeline="tickets"}
        values: 900x10 0x5
      - series: rowmill_lag_seconds{job="rowmill", instance="b", pipeline="tickets"}
        values: 900x10 0x5
      - series: rowmill_lag_seconds{job="rowmill", instance="a", pipeline="chats"}
        values: 400x15
      - series: rowmill_lag_seconds{job="rowmill", instance="b", pipeline="chats"}
        values: 400x15
    alert_rule_test:
      - {alertname: RowmillLagging, eval_time: 4m, exp_alerts: []}
      - alertname: RowmillLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: tickets is 15m 0s behind its source.
              runbook_url: docs/runbook.md#rowmilllagging
      - {alertname: RowmillLagging, eval_time: 12m, exp_alerts: []}

  - name: a failed run is reported until one succeeds
    interval: 1m
    input_series:
      - series: rowmill_run_failures_in_a_row{job="rowmill", instance="a", pipeline="reports"}
        values: 1x20 0x5
      - series: rowmill_run_failures_in_a_row{job="rowmill", instance="b", pipeline="reports"}
        values: 1x20 0x5
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="reports"}
        values: 1x25
    alert_rule_test:
      - alertname: RowmillRunFailed
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowmill, pipeline: reports}
            exp_annotations:
              summary: The last run of reports failed.
              runbook_url: docs/runbook.md#rowmillrunfailed
      - {alertname: RowmillRunFailed, eval_time: 23m, exp_alerts: []}

  - name: a pause that heals by itself stays quiet
    interval: 1m
    input_series:
      - series: rowmill_pipeline_status{job="rowmill", instance="a", pipeline="tickets", status="paused"}
        values: 1x15 0x5
      - series: rowmill_pipeline_status{job="rowmill", instance="b", pipeline="tickets", status="paused"}
        values: 1x15 0x5
      - series: rowmill_pipeline_status{job="rowmill", instance="a", pipeline="chats", status="paused"}
        values: 1x5 0x15
      - series: rowmill_pipeline_status{job="rowmill", instance="a", pipeline="chats", status="running"}
        values: 0x5 1x15
    alert_rule_test:
      - {alertname: RowmillPaused, eval_time: 5m, exp_alerts: []}
      - alertname: RowmillPaused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: The breaker has paused tickets, and its probes keep failing.
              runbook_url: docs/runbook.md#rowmillpaused
      - {alertname: RowmillPaused, eval_time: 17m, exp_alerts: []}

  - name: a stall that lasts
    interval: 1m
    input_series:
      - series: rowmill_pipeline_status{job="rowmill", instance="a", pipeline="tickets", status="stalled"}
        values: 1x5 0x5
    alert_rule_test:
      - {alertname: RowmillStalled, eval_time: 1m, exp_alerts: []}
      - alertname: RowmillStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: tickets has due work and makes no progress.
              runbook_url: docs/runbook.md#rowmillstalled
      - {alertname: RowmillStalled, eval_time: 7m, exp_alerts: []}

  - name: a hold that outlasts a migration
    interval: 1m
    input_series:
      - series: rowmill_pipeline_status{job="rowmill", instance="a", pipeline="tickets", status="held"}
        values: 1x10 0x5
      - series: rowmill_pipeline_status{job="rowmill", instance="b", pipeline="tickets", status="held"}
        values: 1x10 0x5
      - series: rowmill_pipeline_status{job="rowmill", instance="a", pipeline="chats", status="paused"}
        values: 1x15
    alert_rule_test:
      - {alertname: RowmillHeld, eval_time: 4m, exp_alerts: []}
      - alertname: RowmillHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: tickets is held until its tables or its workers fit it again.
              runbook_url: docs/runbook.md#rowmillheld
      - {alertname: RowmillHeld, eval_time: 12m, exp_alerts: []}

  - name: a budget from 80% until its period ends, unless the pipeline is disabled
    interval: 1m
    input_series:
      - series: rowmill_budget_used_ratio{job="rowmill", instance="a", pipeline="tickets", scope="pipeline", period="day", unit="usd"}
        values: 0.79x5 0.8x5 0x5
      - series: rowmill_budget_used_ratio{job="rowmill", instance="b", pipeline="tickets", scope="pipeline", period="day", unit="usd"}
        values: 0.79x5 0.8x5 0x5
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="tickets"}
        values: 1x17
      - series: rowmill_pipeline_enabled{job="rowmill", instance="b", pipeline="tickets"}
        values: 1x17
      - series: rowmill_budget_used_ratio{job="rowmill", instance="a", pipeline="chats", scope="pipeline", period="day", unit="usd"}
        values: 0.9x17
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="chats"}
        values: 0x17
    alert_rule_test:
      - {alertname: RowmillBudgetNearlySpent, eval_time: 5m, exp_alerts: []}
      - alertname: RowmillBudgetNearlySpent
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowmill, pipeline: tickets, scope: pipeline, period: day, unit: usd}
            exp_annotations:
              summary: "tickets: the pipeline's usd budget for the day is 80% spent."
              runbook_url: docs/runbook.md#rowmillbudgetnearlyspent
      - {alertname: RowmillBudgetNearlySpent, eval_time: 13m, exp_alerts: []}

  - name: a budget is spent although its ratio is below 1
    interval: 1m
    input_series:
      - series: rowmill_pipeline_status{job="rowmill", instance="a", pipeline="tickets", status="over_budget"}
        values: 0x5 1x5 0x5
      - series: rowmill_pipeline_status{job="rowmill", instance="b", pipeline="tickets", status="over_budget"}
        values: 0x5 1x5 0x5
      - series: rowmill_budget_used_ratio{job="rowmill", instance="a", pipeline="tickets", scope="pipeline", period="day", unit="usd"}
        values: 0.97x17
    alert_rule_test:
      - {alertname: RowmillBudgetSpent, eval_time: 5m, exp_alerts: []}
      - alertname: RowmillBudgetSpent
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: tickets has stopped calling its model, because a budget is spent.
              runbook_url: docs/runbook.md#rowmillbudgetspent
      - {alertname: RowmillBudgetSpent, eval_time: 13m, exp_alerts: []}

  - name: dead letters add up across stages but not replicas, and old ones do not count
    interval: 1m
    input_series:
      - series: rowmill_rows_failed_total{job="rowmill", instance="a", pipeline="tickets", stage="call"}
        values: 500x60 506x90
      - series: rowmill_rows_failed_total{job="rowmill", instance="b", pipeline="tickets", stage="call"}
        values: 500x60 506x90
      - series: rowmill_rows_failed_total{job="rowmill", instance="a", pipeline="tickets", stage="validate"}
        values: 0x60 6x90
      - series: rowmill_rows_failed_total{job="rowmill", instance="b", pipeline="tickets", stage="validate"}
        values: 0x60 6x90
      - series: rowmill_rows_failed_total{job="rowmill", instance="a", pipeline="chats", stage="call"}
        values: 0x60 6x90
      - series: rowmill_rows_failed_total{job="rowmill", instance="b", pipeline="chats", stage="call"}
        values: 0x60 6x90
    alert_rule_test:
      - {alertname: RowmillDeadLettersGrowing, eval_time: 60m, exp_alerts: []}
      - alertname: RowmillDeadLettersGrowing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: About 12 rows of tickets became dead letters in an hour.
              runbook_url: docs/runbook.md#rowmilldeadlettersgrowing
      - {alertname: RowmillDeadLettersGrowing, eval_time: 130m, exp_alerts: []}

  - name: backpressure fires through brief releases, but not for a burst or a disabled pipeline
    interval: 1m
    input_series:
      - series: rowmill_backpressured{job="rowmill", instance="a", pipeline="tickets"}
        values: 1x5 0 1x5 0 1x5 0x20
      - series: rowmill_backpressured{job="rowmill", instance="b", pipeline="tickets"}
        values: 1x5 0 1x5 0 1x5 0x20
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="tickets"}
        values: 1x40
      - series: rowmill_pipeline_enabled{job="rowmill", instance="b", pipeline="tickets"}
        values: 1x40
      - series: rowmill_backpressured{job="rowmill", instance="a", pipeline="chats"}
        values: 1x4 0x35
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="chats"}
        values: 1x40
      - series: rowmill_backpressured{job="rowmill", instance="a", pipeline="old"}
        values: 1x40
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="old"}
        values: 0x40
    alert_rule_test:
      - {alertname: RowmillBackpressured, eval_time: 14m, exp_alerts: []}
      - alertname: RowmillBackpressured
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: The queue of tickets is full most of the time.
              runbook_url: docs/runbook.md#rowmillbackpressured
      - {alertname: RowmillBackpressured, eval_time: 35m, exp_alerts: []}

  - name: a large log must last, and is not added up across replicas
    interval: 1m
    input_series:
      - series: rowmill_log_rows{job="rowmill", instance="a", pipeline="tickets"}
        values: 1500000x20 0x5
      - series: rowmill_log_rows{job="rowmill", instance="b", pipeline="tickets"}
        values: 1500000x20 0x5
      - series: rowmill_log_rows{job="rowmill", instance="a", pipeline="chats"}
        values: 600000x25
      - series: rowmill_log_rows{job="rowmill", instance="b", pipeline="chats"}
        values: 600000x25
    alert_rule_test:
      - {alertname: RowmillLogLarge, eval_time: 14m, exp_alerts: []}
      - alertname: RowmillLogLarge
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: The change log holds 1.5M unscanned rows for tickets.
              runbook_url: docs/runbook.md#rowmillloglarge
      - {alertname: RowmillLogLarge, eval_time: 22m, exp_alerts: []}

  - name: a student that stays down, but not one that is soon replaced or whose pipeline is disabled
    interval: 1m
    input_series:
      - series: rowmill_distillation_phase{job="rowmill", instance="a", pipeline="tickets", phase="stood_down"}
        values: 1x20 0x5
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="tickets"}
        values: 1x25
      - series: rowmill_distillation_phase{job="rowmill", instance="b", pipeline="tickets", phase="stood_down"}
        values: 1x20 0x5
      - series: rowmill_pipeline_enabled{job="rowmill", instance="b", pipeline="tickets"}
        values: 1x25
      - series: rowmill_distillation_phase{job="rowmill", instance="a", pipeline="chats", phase="stood_down"}
        values: 1x9 0x15
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="chats"}
        values: 1x25
      - series: rowmill_distillation_phase{job="rowmill", instance="a", pipeline="disabled", phase="stood_down"}
        values: 1x25
      - series: rowmill_pipeline_enabled{job="rowmill", instance="a", pipeline="disabled"}
        values: 0x25
      - series: rowmill_distillation_phase{job="rowmill", instance="a", pipeline="chats", phase="serving"}
        values: 0x9 1x15
    alert_rule_test:
      - {alertname: RowmillStudentStoodDown, eval_time: 14m, exp_alerts: []}
      - alertname: RowmillStudentStoodDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowmill, pipeline: tickets}
            exp_annotations:
              summary: The student of tickets has stood down, so every row costs a call.
              runbook_url: docs/runbook.md#rowmillstudentstooddown
      - {alertname: RowmillStudentStoodDown, eval_time: 22m, exp_alerts: []}

  - name: no workers for longer than a restart, whatever another installation has
    interval: 1m
    input_series:
      - series: rowmill_workers{job="rowmill", instance="a"}
        values: 2 0 0 2 0x5 1x5
      - series: rowmill_workers{job="rowmill", instance="b"}
        values: 2 0 0 2 0x5 1x5
      - series: rowmill_workers{job="staging", instance="c"}
        values: 3x15
    alert_rule_test:
      - {alertname: RowmillNoWorkers, eval_time: 2m, exp_alerts: []}
      - alertname: RowmillNoWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill}
            exp_annotations:
              summary: No worker makes progress.
              runbook_url: docs/runbook.md#rowmillnoworkers
      - {alertname: RowmillNoWorkers, eval_time: 11m, exp_alerts: []}

  - name: beat stops ticking, and comes back
    interval: 1m
    input_series:
      - series: rowmill_beat_last_tick_timestamp_seconds{job="rowmill", instance="a"}
        values: 0+60x5 300x5 720+60x5
      - series: rowmill_beat_last_tick_timestamp_seconds{job="rowmill", instance="b"}
        values: 0+60x5 300x5 720+60x5
    alert_rule_test:
      - {alertname: RowmillBeatStale, eval_time: 5m, exp_alerts: []}
      - alertname: RowmillBeatStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill}
            exp_annotations:
              summary: No beat ticks, so no work is handed out.
              runbook_url: docs/runbook.md#rowmillbeatstale
      - {alertname: RowmillBeatStale, eval_time: 13m, exp_alerts: []}

  - name: beat has never ticked
    interval: 1m
    input_series:
      - series: rowmill_beat_last_tick_timestamp_seconds{job="rowmill", instance="a"}
        values: 0x10
      - series: rowmill_beat_last_tick_timestamp_seconds{job="rowmill", instance="b"}
        values: 0x10
    alert_rule_test:
      - alertname: RowmillBeatStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill}
            exp_annotations:
              summary: No beat ticks, so no work is handed out.
              runbook_url: docs/runbook.md#rowmillbeatstale

  - name: beat is in trouble while it ticks, and is stale instead once it stops
    interval: 1m
    input_series:
      - series: rowmill_beats{job="rowmill", instance="a"}
        values: 1x4 0x15
      - series: rowmill_beats{job="rowmill", instance="b"}
        values: 1x4 0x15
      - series: rowmill_beat_last_tick_timestamp_seconds{job="rowmill", instance="a"}
        values: 0+60x10 600x10
      - series: rowmill_beat_last_tick_timestamp_seconds{job="rowmill", instance="b"}
        values: 0+60x10 600x10
    alert_rule_test:
      - {alertname: RowmillBeatStuck, eval_time: 4m, exp_alerts: []}
      - alertname: RowmillBeatStuck
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill}
            exp_annotations:
              summary: Beat ticks, but cannot hand out work.
              runbook_url: docs/runbook.md#rowmillbeatstuck
      - {alertname: RowmillBeatStuck, eval_time: 15m, exp_alerts: []}

  - name: one replica that reads the registry is enough
    interval: 1m
    input_series:
      - series: rowmill_up{job="rowmill", instance="a"}
        values: 0x17
      - series: rowmill_up{job="rowmill", instance="b"}
        values: 1x5 0x5 1x5
    alert_rule_test:
      - {alertname: RowmillRegistryUnreadable, eval_time: 5m, exp_alerts: []}
      - alertname: RowmillRegistryUnreadable
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowmill}
            exp_annotations:
              summary: No replica of `rowmill serve` can read PostgreSQL, so the other alerts are blind.
              runbook_url: docs/runbook.md#rowmillregistryunreadable
      - {alertname: RowmillRegistryUnreadable, eval_time: 13m, exp_alerts: []}

  - name: one replica that answers is enough
    interval: 1m
    input_series:
      - series: rowmill_up{job="rowmill", instance="a"}
        values: 1 stale
      - series: rowmill_up{job="rowmill", instance="b"}
        values: 1x5 stale _x5 1x5
    alert_rule_test:
      - {alertname: RowmillMetricsAbsent, eval_time: 5m, exp_alerts: []}
      - alertname: RowmillMetricsAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus gets no metrics from Rowmill, so the other alerts are blind.
              runbook_url: docs/runbook.md#rowmillmetricsabsent
      - {alertname: RowmillMetricsAbsent, eval_time: 13m, exp_alerts: []}
