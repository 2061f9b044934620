name: lead_scores
kind: enrich
source: leads
target: lead_scores
trigger: {kind: change}
transform:
  type: python
  function: scoring.rules:score
  version: 1
  inputs:
    email: {column: email}
    seats: {column: seats}
    budget: {column: budget}
  outputs:
    - {column: domain}
    - {column: score, type: integer}
    - {column: tier, values: [hot, warm, cold]}
