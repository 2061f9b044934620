# For prometheus-adapter. Rows of a pipeline that is paused or over its budget are left out: no worker could take them.
externalRules:
  - seriesQuery: rowmill_queue_rows
    resources: {namespaced: false}
    name: {as: rowmill_backlog_rows}
    metricsQuery: >-
      sum(
        (
          sum by (pipeline) (max by (pipeline, state) (rowmill_queue_rows))
          + max by (pipeline) (rowmill_log_rows)
          + max by (pipeline) (rowmill_backfill_rows_left)
        )
        and on (pipeline) (rowmill_pipeline_status{status=~"running|backpressured|stalled"} == 1)
      ) or vector(0)
