"""Tests of the command line's error messages for invalid settings."""

import socket

import pytest

from jobs import cli
from tests.support.servers import find_free_port


@pytest.fixture
def get_cli_error(configure, tmp_path, monkeypatch, capsys):
    """Return a function that runs `lojaviva` and returns its error, raised before servers start."""
    for name in ("cli.configure_logging", "cli.os.umask", "processes.exit_on_signals"):
        monkeypatch.setattr(f"jobs.{name}", lambda *arguments: None)
    monkeypatch.setattr(
        "jobs.processes.run_servers", lambda *_: pytest.fail("run_servers was called")
    )
    configure(DATABASE_URL="", REDIS_URL="", LOJAVIVA_BASE_URL="", LOJAVIVA_DATA_DIR=tmp_path)

    def run_command(*arguments, **variables):
        configure(**variables)
        monkeypatch.setattr("sys.argv", ["lojaviva", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        message = capsys.readouterr().err.strip() or exit_info.value.code
        assert "\n" not in message
        return message

    return run_command


@pytest.mark.parametrize(
    "name",
    [
        "DATABASE_URL",
        "REDIS_URL",
        "LOJAVIVA_BASE_URL",
        "LOJAVIVA_ALLOWED_NETWORKS",
        "LOJAVIVA_CA_BUNDLE",
        "LOJAVIVA_SMTP_URL",
        "LOJAVIVA_MAIL_FROM",
        "LOJAVIVA_ENCRYPTION_KEYS",
    ],
)
def test_it_names_a_wrong_setting_and_not_its_value(get_cli_error, name):
    message = get_cli_error("up", "--port", find_free_port(), **{name: "hunter2"})
    assert message.startswith(f"Error: {name} ")
    assert "hunter2" not in message


def test_it_reports_a_url_without_a_scheme(get_cli_error):
    message = get_cli_error("up", "--port", find_free_port(), LOJAVIVA_BASE_URL="shop.example")
    assert message.endswith("is not valid: it must be a whole address, as in scheme://host.")


def test_it_reports_a_port_in_use(get_cli_error):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} (address already in use)" in get_cli_error("up", "--port", port)


def test_it_does_not_back_up_a_mistyped_directory(get_cli_error, tmp_path):
    assert "There is no data in" in get_cli_error("backup", tmp_path / "backup.zip")


def test_it_requires_server_urls_to_run_one_service(get_cli_error):
    assert "Set DATABASE_URL and REDIS_URL" in get_cli_error("web", "--port", find_free_port())
