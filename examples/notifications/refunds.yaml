# Its trouble goes to the support team's channel, as well as to the operators'.
name: refunds_per_day
kind: sql
notify: [ops, support]
trigger: {kind: schedule, cron: daily}
sql: |
  CREATE OR REFRESH TABLE refunds_per_day KEY (day) AS
  SELECT refunded_at::date AS day, sum(amount) AS amount FROM refunds GROUP BY 1
