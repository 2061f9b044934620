name: chat_digests
kind: enrich
description: Chat a has ended and is summarised at once. Chat b waits until it has been quiet for ten minutes.
source: messages
target: chat_digests
filter: kind = 'message'
trigger:
  kind: group
  group_by: chat_id
  ready_when: {signal: "kind = 'end'", idle: 10m, cost_ceiling: 5}
transform:
  model: ${MODEL}
  prompt: |
    Summarise this support chat. {{members_notice}}

    {{members}}
  inputs:
    speaker: {column: speaker}
    text: {column: body}
  outputs:
    - {column: summary, description: "What the customer wanted, in one sentence"}
    - {column: is_resolved, type: boolean, description: Whether the customer got it}
budget: {calls: 10000}
