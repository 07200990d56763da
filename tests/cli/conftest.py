import pytest


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    """The user's stored logins stay out of reach."""
    for name in "HOME", "XDG_DATA_HOME":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(tmp_path)
