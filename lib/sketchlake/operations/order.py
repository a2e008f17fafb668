"""Decides the order of the jobs in `run`. A job that reads another job's table runs after that job."""

from sketchlake import storage
from sketchlake.articles.tables import ARTICLE_CONTRACTS
from sketchlake.audiences import tables as audiences
from sketchlake.config import Config
from sketchlake.errors import UserError
from sketchlake.merchants.tables import MERCHANT_CONTRACTS
from sketchlake.places.tables import PLACES
from sketchlake.recommendations.tables import RECOMMENDATION_CONTRACTS

# Each job's section of the config, and the tables that it writes. The jobs are listed in their default order.
_JOBS = {
    "sketch": ("events", [audiences.SEGMENT_SKETCHES]),
    "overlap": ("overlap", [audiences.AUDIENCE_OVERLAP]),
    "recommend": ("recommend", RECOMMENDATION_CONTRACTS),
    "cluster": ("cluster", [audiences.USER_CLUSTERS, audiences.CLUSTER_PROFILES, audiences.CLUSTER_SKETCHES]),
    "articles": ("articles", ARTICLE_CONTRACTS),
    "places": ("places", [PLACES]),
    "merchants": ("merchants", MERCHANT_CONTRACTS),
}
_READ_THE_LOG = ("sketch", "recommend", "cluster")


def jobs_in_order(config: Config) -> list[str]:
    waiting = _configured_jobs(config)
    ordered: list[str] = []
    while waiting:
        ready = next((job for job in waiting if not _writers_of_input(config, job) & set(waiting)), None)
        if ready is None:
            raise UserError(
                f"The jobs {', '.join(waiting)} wait for each other's tables. Give one of them another `path`."
            )
        ordered.append(ready)
        waiting.remove(ready)
    return ordered


def is_future_table(config: Config, path: str | None) -> bool:
    """Whether the path is a table that does not exist yet, but that a job of this config will write."""
    return bool(path and _writers_of(config, path) and not storage.exists(path))


def _configured_jobs(config: Config) -> list[str]:
    return [job for job, (section, _) in _JOBS.items() if getattr(config, section)]


def _writers_of_input(config: Config, job: str) -> set[str]:
    if job == "overlap":
        return {"sketch"}
    sources = config.inputs().get("events" if job in _READ_THE_LOG else job, [])
    return {writer for source in sources if source.path for writer in _writers_of(config, source.path)} - {job}


def _writers_of(config: Config, path: str) -> set[str]:
    return {
        job
        for job in _configured_jobs(config)
        if any(storage.is_within(path, f"{config.warehouse}/{contract.name}") for contract in _JOBS[job][1])
    }
