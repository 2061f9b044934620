"""Models that run on the fleet's own machines. Their libraries, the extra `ml`, are imported only when needed."""
