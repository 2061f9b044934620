name: ticket_sentiment
kind: enrich
source: tickets
target: ticket_insights
trigger: {kind: change}
budget: {calls: 10000}
transform:
  model: openai/gpt-6-luna
  prompt: "How does the customer feel? {{body}}"
  outputs: [{column: sentiment, values: [positive, neutral, negative]}]
---
name: escalate
kind: job
trigger: {kind: after, pipeline: ticket_sentiment}
steps:
  - name: raise_priority
    type: sql
    sql: |
      UPDATE tickets t SET priority = 'high' FROM ticket_insights i
      WHERE i.id = t.id AND i.sentiment = 'negative' AND t.priority <> 'high'
