# Renaming an article or a department routes its questions again. A change of stock costs nothing.
name: question_routes
kind: enrich
source: questions
target: question_routes
lookups:
  article: {table: articles}
  department: {table: departments, on: {id: article.department_id}}
trigger: {kind: change}
transform:
  model: ${MODEL}
  prompt: |
    Who should answer this customer's question?

    Article: {{article.name}} ({{department.name}})
    Question: {{body}}
  outputs:
    - {column: team, description: The team that should answer, values: [advice, returns, safety, shipping]}
budget: {calls: 10000}
---
name: questions_per_article
kind: aggregate
source: questions
target: questions_per_article
trigger: {kind: change}
group_by: [article_id]
measures: [{name: questions, function: count}]
---
# A rollup has one row for each article, so looking it up gives an article a figure about its many questions.
name: article_attention
kind: enrich
source: articles
target: article_attention
lookups:
  asked: {table: questions_per_article, on: {article_id: id}}
trigger: {kind: change}
transform:
  type: sql
  outputs:
    - {column: needs_a_better_page, expression: "coalesce(asked.questions, 0) > 1"}
