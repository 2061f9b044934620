name: article_search
kind: enrich
source: articles
target: article_passages
trigger: {kind: change}
transform:
  type: embedding
  model: ${EMBEDDING_MODEL}
  text: "{{title}}\n{{body}}"
  split: {max_characters: 2000, overlap: 200}
