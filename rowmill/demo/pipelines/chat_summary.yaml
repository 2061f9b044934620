name: chat_summary
kind: enrich
source: chat_messages
target: chat_summaries
filter: event_kind = 'message'
trigger:
  kind: group
  group_by: chat_id
  ready_when: {signal: "event_kind = 'conversation_end'", idle: 30m, cost_ceiling: 5}
transform:
  type: llm
  model: ${MODEL}
  prompt: |-
    Summarise this support chat. {{members_notice}}

    {{members}}
  inputs:
    speaker: {column: speaker}
    text: {column: body}
  outputs:
    - {column: summary, description: One sentence on what the customer wanted}
    - {column: outcome, description: How it ended, values: [resolved, escalated, unresolved]}
budget: {calls: "${DAILY_CALLS}"}
