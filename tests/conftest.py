import gc
import json
import logging
import shutil
import signal
import sys
import warnings
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings
from support.server import ModelServer

import redraft.models.metered
from redraft.cli.main import main
from redraft.tracking.store import tracking_uri

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# With DSPy and MLflow loaded, each full collection walks a million objects.
gc.set_threshold(20_000, 20, 50)
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a home and a working directory of its own, and retries without the wait."""
    monkeypatch.setenv("REDRAFT_HOME", str(tmp_path / "home"))
    for name in ("MLFLOW_TRACKING_URI", "REDRAFT_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(redraft.models.metered, "FIRST_WAIT", 0.001)
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def untracked_evaluations(request, monkeypatch):
    """Making an MLflow store takes seconds, so evaluations are only logged in the tests that have one."""
    if "client" not in request.fixturenames:
        monkeypatch.setattr("redraft.jobs.evaluate.log_evaluation", lambda *arguments: None)


@pytest.fixture
def serve():
    """Starts chat-completions servers on loopback."""
    servers = []

    def start(*args):
        servers.append(ModelServer(*args))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def client(home, tmp_path_factory, worker_id):
    """On a real store. Making one takes seconds, so all tests start from a copy of the first."""
    import mlflow

    base = tmp_path_factory.getbasetemp()
    empty = (base if worker_id == "master" else base.parent) / "empty-store.db"
    with FileLock(f"{empty}.lock"):
        if not empty.exists():
            mlflow.MlflowClient(f"sqlite:///{empty}").search_experiments()
    home.mkdir(exist_ok=True)
    shutil.copy(empty, home / "mlflow.db")
    return mlflow.MlflowClient(tracking_uri())


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the real entry point in this process."""
    logger = logging.getLogger("redraft")
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["redraft", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        result = json.loads(out) if "--json" in arguments else None
        return SimpleNamespace(status=ending.value.code or 0, out=out, err=err, json=result)

    return run


@pytest.fixture(scope="session")
def repo():
    """The smallest real model that the hub gives, as a mirror of it may lack some."""
    from huggingface_hub import errors, snapshot_download

    for name in (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")):
        try:
            snapshot_download(name, allow_patterns=["config.json"])
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
            warnings.warn(f"The hub did not give {name}: {error}", stacklevel=1)
        else:
            return name
    pytest.fail("The hub gave no SmolLM2 to test on.")


@pytest.fixture
def small_model_only(repo):
    if "1.7B" in repo:
        pytest.skip("too slow on SmolLM2-1.7B, and the hub gave no smaller one")


@pytest.fixture(scope="session")
def real_model(repo):
    return f"local:{repo}"
