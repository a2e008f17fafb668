"""Which records to compare, how alike they are, and which make one merchant. Nothing here needs Spark."""
