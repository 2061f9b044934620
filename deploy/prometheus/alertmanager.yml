# An example. Give it your own receivers, and the address at which your copy of the docs is served.
route:
  receiver: chat
  group_by: [job, alertname]
  repeat_interval: 12h
  routes:
    - matchers: ['severity="critical"']
      receiver: pager
      repeat_interval: 4h

receivers:
  - name: chat
    slack_configs:
      - api_url_file: /etc/alertmanager/slack_url
        send_resolved: true
        text: |-
          {{ range .Alerts }}{{ .Annotations.summary }}
          {{ end }}https://example.com/rowmill/{{ .CommonAnnotations.runbook_url }}
  - name: pager
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/pagerduty_key
        links:
          - text: Runbook
            href: https://example.com/rowmill/{{ .CommonAnnotations.runbook_url }}

# The log's size stays audible through all of these, because it is what fills the disk.
inhibit_rules:
  - source_matchers: ['alertname=~"RowmillNoWorkers|RowmillBeatStale|RowmillBeatStuck"']
    target_matchers: ['alertname=~"RowmillLagging|RowmillBackpressured"']
    equal: [job]
  - source_matchers: ['alertname=~"RowmillPaused|RowmillHeld|RowmillStalled|RowmillBudgetSpent"']
    target_matchers: ['alertname=~"RowmillLagging|RowmillBackpressured"']
    equal: [job, pipeline]
  - source_matchers: ['alertname="RowmillBudgetSpent"']
    target_matchers: ['alertname="RowmillBudgetNearlySpent"']
    equal: [job, pipeline]
