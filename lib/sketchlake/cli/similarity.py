"""The commands that find what is alike."""

from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile, Json
from sketchlake.cli.output import show_found
from sketchlake.config_file import load_config


def clusters(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """List the clusters, largest first."""
    from sketchlake.audiences.clusters import Clusters

    show_found(Clusters(load_config(config)).listed(), as_json, "There are none yet. Run `sketchlake cluster`.")
