"""Telling people about trouble: what they are told, and how it reaches Slack, Teams, a webhook or a mailbox."""
