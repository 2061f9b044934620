name: desk_tables
kind: sql
sql: |
  CREATE OR REFRESH SOURCE VIEW judged AS
  SELECT t.channel, i.category, i.sentiment, i.is_urgent
  FROM support_tickets t JOIN ticket_insights i USING (id);

  CREATE OR REFRESH TABLE mood_by_channel KEY (channel) AS
  SELECT channel, count(*) AS tickets, round(100 * avg((sentiment = 'negative')::integer)) AS percent_negative
  FROM judged GROUP BY channel;

  CREATE OR REFRESH TABLE urgent_matters KEY (category) AS
  SELECT category, count(*) AS tickets FROM judged WHERE is_urgent GROUP BY category;
---
name: desk_report
kind: job
trigger: {kind: schedule, every: 1m}
steps:
  - {name: catch_up, type: pipeline, pipeline: sentiment_by_day}
  - {name: build, type: pipeline, pipeline: desk_tables}
  - {name: is_news, type: check, of: build.rows_written, comparison: more_than, value: 0}
  - name: board
    type: dashboard
    depends_on: {is_news: "yes"}
    dashboard: support_desk
    panels:
      - {title: Tickets, chart: number, sql: SELECT sum(tickets) FROM mood_by_channel}
      - {title: Urgent, chart: number, sql: SELECT sum(tickets) FROM urgent_matters}
      - {title: Urgent by category, chart: bar, sql: SELECT * FROM urgent_matters ORDER BY tickets DESC}
      - title: Unhappy customers a day
        chart: line
        sql: SELECT day, tickets FROM sentiment_by_day WHERE sentiment = 'negative' ORDER BY day
      - {title: Channels, sql: SELECT * FROM mood_by_channel ORDER BY tickets DESC}
