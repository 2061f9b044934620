# The model answers some of the 3,000 requests, and a student that learns from those answers does the rest.
name: request_teams
kind: enrich
source: customer_requests
target: request_teams
trigger: {kind: change}
transform:
  model: ${MODEL}
  prompt: "Which team should get this request? {{body}}"
  outputs: [{column: team, values: [billing, technical, account, delivery]}]
  # Without `encoder: none`, a sentence encoder is downloaded, which saves more on real texts.
  distill: {tolerance: 0.05, encoder: none}
