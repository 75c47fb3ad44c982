"""Files in MLflow's artifact store: a folder, a server's proxy, S3 or the like."""

import contextlib
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlparse

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from linreg.base.errors import ServiceError, redact
from linreg.base.files import writing
from linreg_tasks.faults import cause_of

REPORT = "report.html"


@dataclass(frozen=True, repr=False)
class Artifacts:
    """The files under one location.

    The client's own calls need the run to exist, and ask for logged models, which MLflow 2 lacks.
    """

    location: str
    tracking_uri: str
    registry_uri: str

    def names(self, folder: str) -> list[str]:
        with self._repository() as files:
            return [posixpath.basename(each.path) for each in files.list_artifacts(folder or None)]

    def read(self, path: str) -> bytes | None:
        """None only if the store answers that there is no such file."""
        folder, name = posixpath.split(path)
        if name not in self.names(folder):
            return None
        with self._repository() as files, TemporaryDirectory() as scratch, writing(scratch):
            return Path(files.download_artifacts(path, scratch)).read_bytes()

    def write(self, path: str, data: bytes) -> None:
        folder, name = posixpath.split(path)
        with self._repository() as files, TemporaryDirectory() as scratch:
            with writing(file := Path(scratch, name)):
                file.write_bytes(data)
            files.log_artifact(str(file), folder)

    def upload(self, folder: Path) -> None:
        with self._repository() as files:
            files.log_artifacts(str(folder))

    def on_disk(self, path: str) -> Path | None:
        """The file itself, where the store is a folder that has it."""
        url = urlparse(self.location)
        file = Path(unquote(url.path) if url.scheme else self.location, path)
        return file if url.scheme in ("", "file") and file.is_file() else None

    def delete(self, folder: str) -> None:
        with self._repository() as files:
            files.delete_artifacts(folder)

    @contextlib.contextmanager
    def _repository(self) -> Iterator[ArtifactRepository]:
        try:
            yield get_artifact_repository(self.location, self.tracking_uri, self.registry_uri)
        except Exception as error:  # each cloud's library has errors of its own
            raise ServiceError(
                redact(f"MLflow's artifact store at {self.location} failed: {cause_of(error)}")
            ) from None
