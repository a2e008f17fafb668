"""The questions about a text that is not stored. What they read stays in memory until the tables change."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from sketchlake.articles.questions.neighbours import RelatedArticle
from sketchlake.config import Config

if TYPE_CHECKING:
    from sketchlake.articles.questions.archive import Archive, TextMatch
    from sketchlake.articles.questions.subjects import Subjects


class TextQueries:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._loading = threading.Lock()  # so that requests which come together do not each load a copy
        self._archive: Archive | None = None
        self._subjects: Subjects | None = None

    def duplicates(self, text: str) -> list[TextMatch]:
        from sketchlake.articles.questions.archive import Archive  # slow to import

        with self._loading:
            if self._archive is None or not self._archive.is_current():
                self._archive = Archive(self._config)
        return self._archive.matches(text)

    def related(self, text: str) -> list[RelatedArticle]:
        from sketchlake.articles.questions.subjects import Subjects  # slow to import

        with self._loading:
            if self._subjects is None or not self._subjects.is_current():
                self._subjects = Subjects(self._config)
        return self._subjects.related(text)
