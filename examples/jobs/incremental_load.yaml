name: incremental_load
kind: job
description: Brings new and changed shipments over from the shop's database.
trigger: {kind: schedule, every: 15m}
steps:
  - {name: changed, type: refresh, connection: shop, table: shipments, cursor: updated_at}
  - {name: keep, type: upsert, input: changed, table: shipments, key: id}
  - name: sound
    type: validate
    input: keep
    not_null: [carrier]
    ranges: {weight: {min: 0}}
  - name: board
    type: dashboard
    input: sound
    dashboard: shipments
    panels:
      - {title: Shipments, chart: number, sql: SELECT count(*) FROM data}
      - {title: Weight by carrier, chart: bar, sql: "SELECT carrier, sum(weight) FROM data GROUP BY 1 ORDER BY 2 DESC"}
  - name: tell
    type: email
    depends_on: board
    to: ${RECIPIENT}
    subject: "{{ job.name }} wrote {{ step.keep.rows_written }} shipments"
    attach: SELECT carrier, count(*) FROM shipments GROUP BY carrier
  - {name: alarm, type: webhook, endpoint: pager}
