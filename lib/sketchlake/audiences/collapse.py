"""Stops a job whose log has far fewer users than in its last run, because that usually means a failed delivery."""

from sketchlake.days import DayRange
from sketchlake.warehouse.run import Run


def refuse_fewer_users(run: Run, users: int, asked: DayRange) -> None:
    """If the run covers fewer days than the previous run, the expected number of users is reduced in proportion."""
    previous = run.previous()
    if previous is None:
        return
    covered = DayRange(previous["from_day"], previous["to_day"])
    share = 1.0
    if asked.is_dated and covered.first and covered.last:
        wanted = DayRange(asked.first or min(covered.first, asked.end), asked.last or max(covered.last, asked.start))
        share = min(1.0, _length(wanted) / _length(covered))
    run.refuse_collapse(f"The log ({asked})", users, share * previous["counts"].get("users", 0), "users")


def _length(days: DayRange) -> int:
    return (days.end - days.start).days + 1
