"""`sketchlake lookalike`, for spark-submit."""

from sketchlake.cli import job

if __name__ == "__main__":
    job("lookalike")
