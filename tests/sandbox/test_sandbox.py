import platform
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from redraft.sandbox import confine
from redraft.sandbox import run as sandbox
from redraft.sandbox.run import run_python

confined = pytest.mark.skipif(platform.system() != "Linux", reason="only Linux has Landlock and seccomp")


def test_an_ordinary_program_reads_prints_imports_and_uses_its_folder_and_threads():
    code = """
import asyncio, decimal, threading
open("note", "w").write(input())
thread = threading.Thread(target=lambda: print(open("note").read(), asyncio.run(asyncio.sleep(0, "é"))))
thread.start(); thread.join(); exit()
"""
    assert run_python(code, stdin="hi\n")[:2] == ("hi é\n", None)


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("while True: pass", "endless loop"),
        ("import time; time.sleep(99)", "did not finish"),
        ("hog = [bytes(10**8) for _ in range(99)]", "ran out of memory"),
        ("while True: print('x' * 999)", "printed more than"),
        ("import sys\nwhile True: sys.stderr.write('x' * 999)", "printed more than"),
        ("exit(0)", "called exit()"),
        ("import os; os._exit(0)", "exited early"),
        ("import ctypes; ctypes.string_at(0)", "crashed"),
        ("def f(): f()\nf()", "RecursionError"),
        ("a = 1\nb = a / 0", "ZeroDivisionError: division by zero, in line 2: b = a / 0"),
        ("def f(:", "SyntaxError"),
    ],
)
def test_a_program_that_goes_wrong_fails_with_a_reason(code, fault, monkeypatch):
    monkeypatch.setattr(sandbox, "WALL_SECONDS_PER_SECOND", 2 if "sleep" in code else 20)
    assert fault in run_python(code, asserts=["assert True"], seconds=1).fault


def test_a_failed_assert_says_what_came_and_cannot_be_dodged():
    code = "class Any:\n def __eq__(s, o): return True\nf = lambda n: [3, Any(), exit][n]"
    tests = ["assert f(0) == 3", "assert f(0) == 4", "assert f(1) == 5", "assert f(2)(0)", "assert not f(0)"]
    failures = run_python(code, asserts=tests).failures
    assert [failure.split(" (")[0] for failure in failures] == [f"Failed: {test}" for test in tests[1:]]
    assert failures[0].endswith("(got 3)")


def test_none_of_our_environment_is_passed_on(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    printed = run_python("import os; print(os.environ)").stdout
    assert "PYTHONUTF8" in printed
    assert "sk-made-up" not in printed


@confined
@pytest.mark.parametrize(
    "attempt",
    [
        "open({file!r}, 'w')",
        "open({file!r}).read()",
        "os.remove({file!r})",
        "os.truncate({file!r}, 0)",
        "os.chmod({file!r}, 0)",
        "open(f'/proc/{{os.getppid()}}/environ').read()",
        "socket.create_connection(('127.0.0.1', {port}))",
        "os.fork()",
        "subprocess.run(['true'])",
        "os.kill(os.getppid(), 0)",
    ],
)
def test_it_reaches_no_file_socket_or_process_outside(attempt):
    Path("mine").write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        code = attempt.format(file=str(Path("mine").resolve()), port=ours.getsockname()[1])
        assert run_python(f"import os, socket, subprocess\n{code}").fault.startswith("PermissionError")
    assert Path("mine").read_text() == "kept"


@confined
def test_it_cannot_raise_its_limits():
    assert "not allowed" in run_python("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))").fault


WITHOUT_THE_KERNEL = """
import os, runpy, shutil, socket, sqlite3, sys, tempfile
from pathlib import Path
runpy.run_path(sys.argv[1])["confine_in_python"]()
import asyncio, numpy
asyncio.run(asyncio.sleep(0))
with tempfile.TemporaryDirectory() as own:
    Path(own, "note").write_text("mine")
for act in sys.argv[2:]:
    try:
        exec(act)
    except PermissionError:
        print("refused")
"""


def test_without_landlock_or_seccomp_model_written_code_still_cannot_touch_your_files(tmp_path):
    yours, scratch = tmp_path / "yours", tmp_path / "scratch"
    yours.mkdir()
    scratch.mkdir()
    (yours / ".env").write_text("made up")
    with socket.create_server(("127.0.0.1", 0)) as listening:
        acts = [
            "print(open('../yours/.env').read())",
            f"Path({str(yours)!r}, '.env').write_text('')",
            "os.remove('../yours/.env')",
            "os.rename('../yours/.env', 'taken')",
            "shutil.rmtree('../yours')",
            "print(os.listdir('../yours'))",
            "sqlite3.connect('../yours/new.db')",
            "os.system('echo started')",
            f"socket.socket().connect({listening.getsockname()})",
        ]
        command = [sys.executable, "-B", "-c", WITHOUT_THE_KERNEL, confine.__file__, *acts]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, env={})
    assert done.stdout.split() == ["refused"] * len(acts), done.stderr
    assert [path.read_text() for path in yours.iterdir()] == ["made up"]
