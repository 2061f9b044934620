# An editor saves a draft at every pause in typing. Its title is asked for once the typing has stopped.
name: draft_titles
kind: enrich
source: drafts
target: draft_titles
trigger: {kind: change, settle: 10s}
transform:
  model: ${MODEL}
  prompt: "Suggest a title of at most six words for this draft: {{body}}"
  outputs: [{column: title}]
