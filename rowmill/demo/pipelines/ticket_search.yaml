name: ticket_search
kind: enrich
source: support_tickets
target: ticket_passages
trigger: {kind: change}
transform:
  type: embedding
  model: simulator/embeddings
  text: "{{body}}"
  split: {max_characters: 2000, overlap: 200}
