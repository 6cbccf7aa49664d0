from types import SimpleNamespace

import cjdk
import pytest
from jgo.maven import PythonResolver

from delay_plugin.dev import jars
from delay_plugin.errors import SetupError

find_java = jars.java.__wrapped__


def fake_java(home, version):
    (home / "bin").mkdir(parents=True)
    (home / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    (home / "bin/java").chmod(0o755)
    return home


@pytest.fixture
def install_java(monkeypatch, tmp_path):
    def install(version):
        monkeypatch.setenv("JAVA_HOME", str(fake_java(tmp_path / "installed", version)))
        monkeypatch.setenv("PATH", str(tmp_path / "installed/bin"))

    return install


@pytest.mark.parametrize(
    ("version", "used"), [("1.8.0_402", "fetched"), ("21.0.2", "fetched"), ("25.0.1", "installed"), ("26", "installed")]
)
def test_java_is_fetched_only_if_the_installed_one_is_too_old(install_java, monkeypatch, tmp_path, version, used):
    install_java(version)
    monkeypatch.setattr(cjdk, "java_home", lambda **_: fake_java(tmp_path / "fetched", "25.0.3"))
    assert find_java() == str(tmp_path / used / "bin/java")


def test_a_failed_fetch_of_java_says_what_to_install(install_java, monkeypatch):
    def offline(**_):
        raise OSError("no network")

    install_java("11.0.2")
    monkeypatch.setattr(cjdk, "java_home", offline)
    with pytest.raises(SetupError, match=r"Java 25 or later.*no network"):
        find_java()


def test_an_interrupted_download_leaves_no_half_jar_in_the_cache(monkeypatch, tmp_path):
    def interrupted(_, artifact):
        artifact.cached_path.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(PythonResolver, "download", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jars._Downloader().download(SimpleNamespace(cached_path=tmp_path / "kafka.jar"))
    assert list(tmp_path.iterdir()) == []
