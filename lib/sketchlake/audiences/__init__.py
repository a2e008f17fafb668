"""Audiences: jobs that summarise the event log, estimates from those summaries, and exact answers from the log."""
