name: inquiry_teams
kind: enrich
source: inquiries
target: inquiry_teams
trigger: {kind: change}
transform:
  model: ${MODEL}
  prompt_file: prompts/route.txt
  outputs: [{column: team, values: [billing, sales, support]}]
