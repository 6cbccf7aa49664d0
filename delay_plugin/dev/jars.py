"""Java and Apache Kafka's jars, fetched on first use and cached."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jgo
from filelock import FileLock
from jgo.maven import Artifact, PythonResolver
from jgo.util.java import JavaLocator
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from delay_plugin.errors import SetupError

DEFAULT_KAFKA_VERSION = "4.4.0"
_OLDEST_JAVA = 25
# Kafka's jars name no logging back end, and without one a broker that fails does not say why.
_LOGGER = "org.slf4j:slf4j-simple:1.7.36"


def kafka_version() -> str:
    return os.environ.get("DELAY_PLUGIN_KAFKA_VERSION") or DEFAULT_KAFKA_VERSION


class _Downloader(PythonResolver):
    """Shows each download, and keeps a broken-off one out of the cache."""

    def __init__(self) -> None:
        super().__init__(progress_callback=self._show)
        self._console = Console(stderr=True, highlight=False)
        self._announced = False

    def download(self, artifact: Artifact) -> Path | None:
        if not self._announced:
            self._console.print("Downloading Apache Kafka from Maven Central. This happens once.")
            self._announced = True
        try:
            return super().download(artifact)
        except BaseException:
            if artifact.cached_path:
                artifact.cached_path.unlink(missing_ok=True)
            raise

    @contextmanager
    def _show(self, filename: str, size_bytes: int) -> Iterator[Callable[[int], None]]:
        columns = f"  {filename:<48}", BarColumn(16), DownloadColumn()
        with Progress(*columns, console=self._console, disable=not filename.endswith(".jar")) as progress:
            task = progress.add_task(filename, total=size_bytes)
            yield lambda count: progress.advance(task, count)


@cache
def java() -> str:
    """The installed Java if it is recent enough, otherwise a downloaded one."""
    try:
        return str(JavaLocator().locate(_OLDEST_JAVA))
    except Exception as error:
        raise SetupError(
            f"Kafka needs Java {_OLDEST_JAVA} or later. None is installed, and fetching one failed: {error}. "
            "Install Java, or set JAVA_HOME."
        ) from error


@cache
def classpath(version: str, artifact: str = "kafka_2.13") -> str:
    """The jars of `org.apache.kafka:<artifact>` and all that it needs."""
    try:
        # Parallel test runs would otherwise read each other's half-written files.
        with FileLock(Path(tempfile.gettempdir()) / f"delay-plugin-jars-{os.getuid()}.lock"):
            jars = jgo.build(f"org.apache.kafka:{artifact}:{version}+{_LOGGER}", resolver=_Downloader()).all_jars
    except (OSError, RuntimeError, ValueError) as error:
        raise SetupError(
            f"Could not download Apache Kafka {version} from Maven Central: {error}. "
            "Check the version and the network (HTTPS_PROXY is honoured), then try again."
        ) from error
    return os.pathsep.join(map(str, jars))
