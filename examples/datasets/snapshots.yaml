name: subscriber_snapshots
kind: job
description: Keeps the active subscribers as a numbered version whenever they have changed, and counts each version.
trigger: {kind: schedule, cron: daily}
steps:
  - {name: active, type: read, table: subscribers, where: is_active}
  - {name: snapshot, type: keep, input: active, dataset: subscribers, versions: 30}
  - name: sizes
    type: query
    input: snapshot
    sql: SELECT {{ step.snapshot.version }}::integer AS version, plan, count(*) AS subscribers FROM data GROUP BY plan
  - {name: store, type: upsert, input: sizes, table: plan_sizes, key: [version, plan]}
