name: shop_reports
kind: sql
description: A folder of SELECTs, built every hour.
trigger: {kind: schedule, cron: hourly}
vars: {top: "10"}
files: [models]
validate:                 # checked before anything is published
  revenue_by_day:
    ranges: {revenue: {min: 0}}
---
name: refunds_by_day
kind: sql
description: One run for each day whose purchases change.
sources:
  purchases: {table: purchases, trigger_on_update: true}
stages:
  - name: of_the_day
    sql: SELECT * FROM purchases WHERE day = {{ run.day }} AND is_refunded
  - name: totals
    sql: SELECT day, count(*) AS refunds, sum(amount) AS amount FROM of_the_day GROUP BY day
destination:
  table: refunds_by_day
  where: day = {{ run.day }}
