# A student learns from the model's answers, and then answers the tickets that it is sure of.
name: ticket_team
kind: enrich
source: support_tickets
target: ticket_teams
filter: body IS NOT NULL
trigger: {kind: change}
transform:
  type: llm
  model: ${MODEL}
  prompt: |-
    Which team should get this support ticket?

    {{body}}
  outputs:
    - {column: team, values: [billing, technical, account, delivery, feature, general]}
  distill: {tolerance: 0.05, encoder: none}
budget: {calls: "${DAILY_CALLS}"}
