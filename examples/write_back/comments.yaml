name: comment_checks
kind: enrich
description: A model's verdict, copied to the comment's own row.
source: blog_comments
target: comment_checks
trigger: {kind: change}
write_back: [is_spam]
transform:
  model: ${MODEL}
  prompt: "Is this comment on a blog spam?\n\n{{body}}"
  outputs:
    - {column: is_spam, type: boolean}
budget: {calls: 1000}
---
name: comment_sizes
kind: enrich
description: SQL columns can be written back too.
source: blog_comments
target: comment_sizes
trigger: {kind: change}
write_back: [characters]
transform:
  type: sql
  outputs:
    - {column: characters, expression: length(body)}
