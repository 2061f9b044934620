"""Everything that beat, the workers and the gateways share: declarations, plans, stored state and operations."""
