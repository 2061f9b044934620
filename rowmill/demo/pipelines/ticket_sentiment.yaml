name: ticket_sentiment
kind: enrich
source: support_tickets
target: ticket_insights
filter: body IS NOT NULL
trigger: {kind: change}
transform:
  type: llm
  model: ${MODEL}
  prompt: |-
    Classify this support ticket.

    {{body}}
  outputs:
    - {column: sentiment, description: The customer's mood, values: [positive, neutral, negative]}
    - {column: category, description: What it is about, values: [billing, bug, account, shipping, feature_request, other]}
    - {column: is_urgent, type: boolean, description: Whether it needs an answer within the hour}
budget: {calls: "${DAILY_CALLS}"}
