name: ticket_labels
kind: enrich
source: tickets
target: ticket_labels
filter: body IS NOT NULL
trigger: {kind: change}
transform:
  model: ${MODEL}
  reasoning: none
  prompt: |
    Label this support ticket.

    Subject: {{subject}}
    {{body}}
  outputs:
    - {column: mood, description: The customer's mood, values: [positive, neutral, negative]}
    - {column: topics, type: "text[]", description: What it is about, values: [billing, bug, account, feature]}
    - {column: is_urgent, type: boolean, description: Whether it needs an answer within the hour}
budget: {calls: 10000}
