# Every replica of `rowmill serve` reports the whole fleet, so a sum across instances would count it several times.
groups:
  - name: rowmill-pipelines
    rules:
      - alert: RowmillLagging
        expr: max by (job, pipeline) (rowmill_lag_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind its source."
          runbook_url: docs/runbook.md#rowmilllagging

      - alert: RowmillPaused
        expr: max by (job, pipeline) (rowmill_pipeline_status{status="paused"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The breaker has paused {{ $labels.pipeline }}, and its probes keep failing."
          runbook_url: docs/runbook.md#rowmillpaused

      - alert: RowmillHeld
        expr: max by (job, pipeline) (rowmill_pipeline_status{status="held"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} is held until its tables or its workers fit it again."
          runbook_url: docs/runbook.md#rowmillheld

      - alert: RowmillStalled
        expr: max by (job, pipeline) (rowmill_pipeline_status{status="stalled"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has due work and makes no progress."
          runbook_url: docs/runbook.md#rowmillstalled

      - alert: RowmillBudgetNearlySpent
        expr: >-
          max by (job, pipeline, scope, period, unit) (rowmill_budget_used_ratio) >= 0.8
          and on (job, pipeline) max by (job, pipeline) (rowmill_pipeline_enabled) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.pipeline }}: the {{ $labels.scope }}'s {{ $labels.unit }} budget
            for the {{ $labels.period }} is {{ $value | humanizePercentage }} spent.
          runbook_url: docs/runbook.md#rowmillbudgetnearlyspent

      # A call is refused when its worst case does not fit, so a budget in tokens or dollars ends below a ratio of 1.
      - alert: RowmillBudgetSpent
        expr: max by (job, pipeline) (rowmill_pipeline_status{status="over_budget"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has stopped calling its model, because a budget is spent."
          runbook_url: docs/runbook.md#rowmillbudgetspent

      # On the counter, because discarding old letters would hide new ones from the gauge.
      - alert: RowmillDeadLettersGrowing
        expr: sum by (job, pipeline) (max by (job, pipeline, stage) (increase(rowmill_rows_failed_total[1h]))) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'About {{ $value | printf "%.0f" }} rows of {{ $labels.pipeline }} became dead letters in an hour.'
          runbook_url: docs/runbook.md#rowmilldeadlettersgrowing

      - alert: RowmillRunFailed
        expr: >-
          max by (job, pipeline) (rowmill_run_failures_in_a_row) > 0
          and on (job, pipeline) max by (job, pipeline) (rowmill_pipeline_enabled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.pipeline }} failed."
          runbook_url: docs/runbook.md#rowmillrunfailed

      # Averaged, because an overloaded queue is released and filled again, and each release would restart `for`.
      - alert: RowmillBackpressured
        expr: >-
          max by (job, pipeline) (avg_over_time(rowmill_backpressured[15m])) > 0.5
          and on (job, pipeline) max by (job, pipeline) (rowmill_pipeline_enabled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.pipeline }} is full most of the time."
          runbook_url: docs/runbook.md#rowmillbackpressured

      - alert: RowmillLogLarge
        expr: max by (job, pipeline) (rowmill_log_rows) > 1000000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The change log holds {{ $value | humanize }} unscanned rows for {{ $labels.pipeline }}."
          runbook_url: docs/runbook.md#rowmillloglarge

      - alert: RowmillStudentStoodDown
        expr: >-
          max by (job, pipeline) (rowmill_distillation_phase{phase="stood_down"}) == 1
          and on (job, pipeline) max by (job, pipeline) (rowmill_pipeline_enabled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The student of {{ $labels.pipeline }} has stood down, so every row costs a call."
          runbook_url: docs/runbook.md#rowmillstudentstooddown

  - name: rowmill-fleet
    rules:
      - alert: RowmillNoWorkers
        expr: max by (job) (rowmill_workers) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker makes progress.
          runbook_url: docs/runbook.md#rowmillnoworkers

      - alert: RowmillBeatStale
        expr: time() - max by (job) (rowmill_beat_last_tick_timestamp_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No beat ticks, so no work is handed out.
          runbook_url: docs/runbook.md#rowmillbeatstale

      - alert: RowmillBeatStuck
        expr: >-
          max by (job) (rowmill_beats) == 0
          and on (job) time() - max by (job) (rowmill_beat_last_tick_timestamp_seconds) <= 60
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Beat ticks, but cannot hand out work.
          runbook_url: docs/runbook.md#rowmillbeatstuck

      - alert: RowmillRegistryUnreadable
        expr: max by (job) (rowmill_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of `rowmill serve` can read PostgreSQL, so the other alerts are blind.
          runbook_url: docs/runbook.md#rowmillregistryunreadable

      - alert: RowmillMetricsAbsent
        expr: absent(rowmill_up)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Prometheus gets no metrics from Rowmill, so the other alerts are blind.
          runbook_url: docs/runbook.md#rowmillmetricsabsent
