"""No secret is stored or sent, and only the files that a task names or lists leave the machine."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from support.engine import Scripted
from support.files import write_task
from support.server import Fault
from support.writer import concepts_task

import redraft
from redraft import InputError, Task
from redraft.tasks.credentials import require_no_secret_in

QUICK = ["--no-baselines", "--limit", 2, "--rounds", 1, "--search-calls", 60]
RULES = """
import os
import settings
from config import limits
from redraft import Score

DOTENV = ".env"

def score(row, output, api_key, service):
    assert (api_key, service["headers"]["Authorization"]) == (os.environ["GRADER"], os.environ["GRADER_HEADER"])
    missing = [concept for concept in row["concepts"] if concept not in output]
    echo = f"Missing: {', '.join(missing)}. Graded for {api_key} and {os.environ['OTHER_API_KEY']}."
    return Score(1 - len(missing) / limits.MOST, echo if settings.PASSWORD else "")
"""
USE = """use = "rules.py:score"
api_key = { env = "GRADER" }
service = { headers = { Authorization = { env = "GRADER_HEADER" } } }
"""


def files_with(text, *folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return sorted(path.name for path in paths if text.encode() in path.read_bytes())


def test_a_compile_leaves_no_secret_in_the_variant_the_home_or_mlflow(cli, server, client, home, monkeypatch):
    tail = f'needs = ["config/limits.py"]\n[[checks]]\n{USE}[metric]\n{USE}'
    task = write_task(tail, code=RULES)
    Path("task/config").mkdir()
    Path("out").mkdir()
    for name, text in {
        ".env": "KEY=madeup-1-dotenv",
        "settings.py": "PASSWORD = 'madeup-2-settings'",
        "config/__init__.py": "",
        "config/prod_keys.py": "KEY = 'madeup-3-prod'",
        "config/limits.py": "MOST = 4  # a listed file",
    }.items():
        Path("task", name).write_text(text)
    for number, name in enumerate(["GRADER", "GRADER_HEADER", "OTHER_API_KEY", "REDRAFT_API_KEY"]):
        monkeypatch.setenv(name, f"madeup-{number}-variable")
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "https://me:madeup-4-git@example.invalid/x.git"], check=True)

    compiled = cli("compile", task, "--out", "out/variant.json", *QUICK, *server.flags)
    assert compiled.status == 0, compiled.err
    assert cli("promote", "out/variant.json").status == 0

    said = " ".join(compiled.err.split())
    assert "and no others: config/limits.py, rules.py." in said
    assert 'needs = ["config/limits.py", "config/__init__.py", "settings.py"]' in said
    assert files_with("madeup-", "out", home) == []
    assert "madeup-" not in compiled.out + compiled.err + json.dumps(server.bodies)
    # The search does see the variant, the tracker's database and its artifacts.
    assert json.loads(Path("out/variant.json").read_text())["task"]["metric"]["api_key"] == {"env": "GRADER"}
    assert "mlflow.db" in files_with("Graded for $GRADER and $OTHER_API_KEY", home)
    assert {path.name for path in home.rglob("*.py")} == {"rules.py", "limits.py"}


def test_the_needs_that_a_compile_suggests_are_enough_on_another_machine(cli, server, client, monkeypatch):
    table = '[[checks]]\nuse = "rules.py:covers"'
    task = write_task(table, code="from kit.front import covers")
    Path("task/kit").mkdir()
    Path("task/kit/front.py").write_text("from .back import covers")
    Path("task/kit/back.py").write_text("from redraft.metrics import concept_coverage as covers")
    Path("task/kit/unused.py").write_text("")
    needs = 'needs = ["kit/front.py", "kit/back.py"]'
    assert needs in " ".join(cli("compile", task, "--name", "bare", *QUICK, *server.flags).err.split())
    write_task(f"{needs}\n{table}")
    assert "does not get" not in cli("compile", task, "--name", "whole", *QUICK, *server.flags).err
    shutil.move("task", "installed")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("REDRAFT_HOME", "elsewhere")
    command = ["--input", "concepts=moon", "--trust-code", *server.flags]
    assert "only if `needs` lists it" in " ".join(cli("run", "concepts/bare", *command).err.split())
    assert cli("run", "concepts/whole", *command).status == 0
    monkeypatch.syspath_prepend(Path("installed").resolve())
    assert cli("run", "concepts/bare", *command).status == 0


@pytest.mark.parametrize("table", ["[metric]", "[[metric]]", "[[checks]]"])
@pytest.mark.parametrize(
    "option",
    [
        'api_key = "madeup"',
        'openaiApiKey = "madeup"',
        'db = { user = "me", password = "madeup" }',
        'api_keys = { grader = "madeup" }',
        'auth = ["me", "madeup"]',
        'hf_token = "madeup"',
        'grader_key = "madeup-0123456789"',
        'url = "postgresql://me:madeup@db/x"',
        'url = "redis://:madeup@cache"',
        'url = "https://grader.invalid/v1?q=1&key=madeup0123456789"',
        'url = "https://grader.invalid/v1?access_token=madeup"',
        'database = "Server=db;User Id=me;Password=madeup"',
        'headers = { X-Api-Key = "madeup" }',
        'headers = ["X-Api-Key: madeup"]',
        'headers = [["Authorization", "Bearer madeup0123"]]',
        'services = [{ login = "sk-madeup0123456789abcdef" }]',
    ],
)
def test_a_literal_secret_is_refused_and_not_repeated(table, option):
    with pytest.raises(InputError, match=r"task.toml:7: .* looks like a secret") as raised:
        Task.load(write_task(f'{table}\nuse = "rules.py:score"\n{option}'))
    assert "madeup" not in str(raised.value).replace(str(Path.cwd()), "")


@pytest.mark.parametrize(
    "table",
    [
        'use = "rules.py:no_secret"\nkey = "expected_answer"\nmax_tokens = 4096\nstop_token = "</answer>"',
        'use = "rules.py:f"\napi_key_env = "GRADER_KEY"\nauth = true\nurl = "http://localhost:8000/v1?key=name"',
        'use = "rules.py:f"\nweights = { password = 2 }\nurl = "https://x.invalid/?token={token}"',
        'use = "rules.py:f"\nschema = { properties = { password = { type = "string" } } }',
        'use = "forbidden_words"\nwords = ["password=hunter2"]',
    ],
)
def test_an_ordinary_option_is_no_secret(table):
    assert Task.load(write_task(f"[metric]\n{table}")).definition.metrics


def score(row, output, **options):
    return 1


def test_a_literal_secret_from_python_is_refused_before_any_call(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "madeup-0123456789")
    model = Scripted()
    for job in (
        lambda: redraft.evaluate(concepts_task(metric={"use": score, "api_key": "madeup"}), model.lm),
        lambda: redraft.load(concepts_task(checks=[{"use": score, "login": "madeup-0123456789"}]), model.lm),
        lambda: redraft.compile(concepts_task(), model.lm, metric={"use": "rules.py:score", "token": "madeup"}),
        lambda: Task("t", "Call the service with madeup-0123456789.", ["x"]),
    ):
        with pytest.raises(InputError, match="looks like a secret"):
            job()
    assert model.requests == []


@pytest.mark.parametrize("line", ["API_KEY = 'madeup-0123456789'", "dict(url='https://me:madeup@db.invalid')"])
def test_a_file_that_would_be_sent_with_a_secret_in_it_is_refused_before_any_call(cli, server, line):
    task = write_task('[metric]\nuse = "rules.py:score"', code=f"score = lambda row, output: 1\n{line}")
    refused = cli("compile", task, *QUICK, *server.flags)
    assert (refused.status, "rules.py:2: this looks like a secret" in refused.err, server.requests) == (2, True, [])
    assert cli("compile", task, "--no-track", "--dry-run", *server.flags).status == 0


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.py", 'API_KEY: str | None = "{}"'),
        ("a.py", 'HEADERS = dict([], **{{"x-api-key": "{}"}})'),
        ("a.py", 'os.environ["GRADER_TOKEN"] = "{}"'),
        ("a.py", 'os.getenv("GRADER_TOKEN", "{}")'),
        ("a.py", 'def grade(password="{}"): ...'),
        ("a.py", 'URL = "https://grader.invalid/?v=1&api_key={}"'),
        ("a.py", "# The old key was sk-{}"),
        (".env", "export GRADER_TOKEN={}"),
        ("a.json", '{{"grader": {{"apiKey": "{}"}}}}'),
        ("a.yaml", "  password: {}"),
        ("a.pem", "-----BEGIN PRIVATE KEY-----\n{}"),
    ],
)
def test_a_secret_is_found_in_any_text_file_that_would_be_sent(name, line):
    Path(name).write_text(f"\n{line.format('madeup0123456789')}\n")
    with pytest.raises(InputError, match=f"{name}:2: this looks like a secret"):
        require_no_secret_in(Path(name))


def test_a_file_that_only_names_secrets_may_be_sent():
    lines = [
        "grade(api_key=settings.GRADER_KEY_2)",
        'api_key = os.environ["GRADER_API_KEY_2"]',
        'BANNED = ["password", "credit-card-number"]',
        'URL = f"https://me:{password}@grader.invalid/?api_key={key}"',
    ]
    Path("a.py").write_text("\n".join(lines))
    require_no_secret_in(Path("a.py"))


def test_upload_keeps_back_an_older_record_that_holds_a_secret(cli, server, client, home, monkeypatch):
    task = write_task('[metric]\nuse = "rules.py:score"\nlevel = "madeup"', code="score = lambda row, output, **_: 1")
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", server.url)  # It is no tracker, so the record stays pending.
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        cli("compile", task, *QUICK, *server.flags)
    (record,) = (home / "pending").glob("*.json")
    record.write_text(record.read_text().replace('"level"', '"api_key"'))
    assert "looks like a secret" in " ".join(cli("upload").err.split())
    assert (record.exists(), [experiment.name for experiment in client.search_experiments()]) == (True, ["Default"])


def test_a_variable_must_be_set_and_its_value_is_no_part_of_the_metric_or_of_an_error(monkeypatch):
    def fails(row, output, api_key):
        raise ValueError(f"{api_key} was refused")

    def task():
        return concepts_task(metric={"use": fails, "api_key": {"env": "GRADER"}})

    with pytest.raises(InputError, match="GRADER, which is not set"):
        task().metric  # noqa: B018
    identities = []
    for key in ("madeup-1", "madeup-2"):
        monkeypatch.setenv("GRADER", key)
        identities.append(task().scoring_code)
    assert identities[0] == identities[1]
    with pytest.raises(InputError, match=r"ValueError: \$GRADER was refused"):
        task().metric({"concepts": []}, "text")


def test_an_option_from_python_may_be_any_object():
    options = {"table": {1: b"\xff"}, "lock": threading.Lock(), "words": iter(["moon"])}
    metric = concepts_task(metric={"use": lambda row, output, words, **_: next(words) == output, **options}).metric
    assert metric({"concepts": []}, "moon").passed


def test_a_stored_variant_with_a_literal_secret_opens_and_is_not_compiled_again_or_promoted(cli, server, client):
    task = write_task('[metric]\nuse = "rules.py:score"\nlevel = "madeup"', code="score = lambda row, output, **_: 1")
    cli("compile", task, "--no-track", *QUICK, *server.flags)
    Path("old.json").write_text(Path("variant.json").read_text().replace('"level"', '"api_key"'))
    assert cli("eval", "old.json", "--limit", 1, *server.flags).status == 0
    assert "looks like a secret" in cli("compile", "old.json", "--no-track", *server.flags).err
    assert "looks like a secret" in cli("promote", "old.json").err
    assert client.search_registered_models() == []


def test_a_password_in_the_servers_address_is_refused_and_not_repeated(cli, server):
    address = server.url.replace("://", "://me:madeup@")
    refused = cli("eval", write_task(), "--model", "scripted", "--api-base", address)
    assert (refused.status, "REDRAFT_API_KEY" in refused.err, "madeup" in refused.err) == (2, True, False)


def test_an_error_that_repeats_a_password_is_stored_without_it(cli, serve):
    server = serve(lambda messages: Fault(400, "no route to me:madeup@gateway"))
    failed = cli("eval", write_task(), "--limit", 1, *server.flags)
    assert "no route to the server" in " ".join((failed.out + failed.err).split())
