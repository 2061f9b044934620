name: sentiment_by_day
kind: aggregate
source: support_tickets
target: sentiment_by_day
trigger: {kind: change}
group_by:
  - {column: created_at, period: day, as: day}
  - {column: ticket_insights.sentiment}
measures:
  - {name: tickets, function: count}
  - {name: urgent, function: count, where: ticket_insights.is_urgent}
