"""A variant that is loaded is the program that was tested: its prompts, its models and their decoding settings."""

import json
from pathlib import Path

import dspy
import pydantic
import pytest
from support.agents import APPROVE, guide, write_rooms
from support.engine import Scripted

import redraft
from redraft import InputError, SelfRefine
from redraft.jobs.targets import open_target
from redraft.tracking.serving import Served

APP = """
import dspy
import redraft

FACTS = [f"Room {n} is on floor {n // 10}." for n in range(10, 70)]


def cites(inputs, output):
    return redraft.Score("[1]" in output, "Cite a passage, as in [1].")


class Guide(dspy.Module):
    def __init__(self):
        self.query = dspy.Predict("question -> keywords")
        self.answer = redraft.SelfRefine(dspy.ChainOfThought("passages, question -> answer"), checks=[cites])

    def forward(self, question):
        words = set(self.query(question=question).keywords.split())
        passages = sorted(FACTS, key=lambda fact: -len(words & set(fact.split())))[:1]
        return self.answer(passages=passages, question=question)


def build():
    guide = Guide()
    guide.query.signature = guide.query.signature.with_instructions("Give the room's number.")
    return guide
"""
TASK = """name = "rooms"
brief = "Say where the room is."
inputs = ["question"]
label = "answer"
data = "rooms.csv"
program = "app.py:build"
metric = "exact_match"
"""
QUESTION, ANSWER = {"question": "Where is room 57?"}, "On floor 5 [1]."
QUICK = {"search_calls": 60, "baselines": False, "track": False}


def write_app(app=APP, task=TASK):
    write_rooms()
    Path("app.py").write_text(app)
    Path("task.toml").write_text(task)
    exec(app, names := {})
    return names


def compiled(program, model=None, **options):
    options = {"data": "rooms.csv", "metric": "exact_match", "out": "v.json", **QUICK, **options}
    return redraft.compile(program, model, **options)


def test_a_task_files_program_is_run_compiled_evaluated_compared_and_loaded_by_mlflow(cli, serve, monkeypatch):
    write_app()
    server = serve(guide)
    ask = ("--input", "question=Where is room 57?", "--json")
    assert cli("run", "task.toml", *ask, *server.flags).json["output"] == ANSWER
    assert cli("run", "task.toml", *ask, "--rounds", 0, *server.flags).json["output"] == "On floor 5."
    result = cli("compile", "task.toml", "--search-calls", 60, "--no-track", *server.flags)
    assert result.status == 0, result.err
    variant, address = redraft.Variant.load("variant.json"), ("--api-base", server.url)
    assert (variant.method, list(variant.refiners)) == ("pipeline", ["answer"])
    assert cli("run", "variant.json", *ask, *address).json["output"] == ANSWER
    assert redraft.evaluate("variant.json", redraft.connect("scripted", api_base=server.url)).score == 1
    assert cli("eval", "variant.json", *address).status == 0
    assert variant.id[:8] in cli("compare", "task.toml", "--json").out
    assert "Give the room's number." in cli("show", "variant.json").out
    again = cli("compile", "variant.json", "--out", "again.json", "--search-calls", 60, "--no-track", *address)
    assert (again.status, cli("run", "again.json", *ask, *address).json["output"]) == (0, ANSWER)
    monkeypatch.setenv("REDRAFT_API_BASE", server.url)
    assert Served("variant.json").predict(QUESTION)[0]["output"] == ANSWER


def test_a_pipelines_variant_keeps_its_id_only_while_it_runs_unchanged():
    write_app()
    model = Scripted(guide)
    variant = redraft.compile("task.toml", model.lm, **QUICK).variant
    opened = open_target(variant)
    assert opened.as_run(opened.program(model.lm)).id == variant.id
    assert opened.as_run(opened.program(model.lm, rounds=7)).refiners["answer"].settings.rounds == 7
    moved = opened.as_run(opened.program(Scripted(guide, name="other").lm))
    assert {state.model for state in moved.all_steps.values()} == {"other"}


def test_a_foreign_or_changed_program_runs_only_with_consent(monkeypatch, tmp_path):
    write_app(APP + "\nopen('ran', 'w').close()\n")
    model = Scripted(guide)
    redraft.compile("task.toml", model.lm, out="v.json", **QUICK)
    Path("ran").unlink()
    Path("app.py").write_text(Path("app.py").read_text() + "# changed")
    with pytest.raises(InputError, match=r"app\.py has changed"):
        redraft.load("v.json", model.lm)
    Path("app.py").write_text(Path("app.py").read_text().removesuffix("# changed"))
    monkeypatch.setenv("REDRAFT_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(InputError, match=r"runs app\.py:build.*--trust-code"):
        redraft.load("v.json", model.lm)
    with pytest.raises(InputError, match="REDRAFT_TRUST_CODE"):
        Served("v.json")
    assert not Path("ran").exists()
    assert redraft.load("v.json", model.lm, trust_code=True)(**QUESTION).answer == ANSWER


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return 3", "task.toml:6: app.py:build must return a dspy.Module, and returned int"),
        ("raise KeyError('index')", "app.py:build raised KeyError: 'index'"),
        ("return Sourced()", r'returns answer, sources. .* outputs = \["answer"\]'),
    ],
)
def test_a_program_that_cannot_be_used_is_named(body, said):
    sourced = "class Sourced(Guide):\n    def forward(self, question):\n"
    sourced += "        return dspy.Prediction(answer=super().forward(question).answer, sources=[1])\n"
    write_app(f"{APP}\n{sourced}\ndef build():\n    {body}\n")
    with pytest.raises(InputError, match=said):
        redraft.load("task.toml", Scripted(guide).lm)(**QUESTION)


@pytest.mark.parametrize("body", ["Guide().answer", "dspy.ChainOfThought('passages, question -> answer')"])
def test_a_program_may_be_one_refiner_or_have_none(body):
    task = TASK.replace('["question"]', '["question", "passages"]')
    write_app(f"{APP}\ndef build():\n    return {body}\n", task)
    rows = [{"question": f"Room {n}?", "passages": f"It is on floor {n % 9}."} for n in range(30)]
    rows = [row | {"answer": f"On floor {n % 9} [1]."} for n, row in enumerate(rows)]
    redraft.compile("task.toml", Scripted(guide).lm, data=rows, out="v.json", **QUICK)
    assert redraft.load("v.json", Scripted(guide).lm)(question="Where?", passages="on floor 5").output == ANSWER


class Place(pydantic.BaseModel):
    room: int


def tuned_by_hand(module):
    module.query.signature = module.query.signature.with_updated_fields("keywords", desc="One number.")
    module.query.demos = [dspy.Example(question="Where is room 1?", keywords="1", private="payroll", augmented=True)]
    module.query.config = {"temperature": 0.3, "api_key": "sk-private"}
    module.query._compiled = module.answer.drafter.module._compiled = True
    writer = module.answer.drafter.module.predict
    writer.signature = writer.signature.with_instructions("Be brief.")
    writer.demos = [{"passages": [Place(room=2)], "question": "Café?", "reasoning": "Hm.", "answer": "No [1]."}]
    return module


def tuned_by_bootstrap(module):
    rows = [dspy.Example(question=f"Where is room {n}?").with_inputs("question") for n in (11, 13)]
    return dspy.BootstrapFewShot(max_bootstrapped_demos=2).compile(module, trainset=rows)


@pytest.mark.parametrize("adapter", [None, dspy.XMLAdapter()])
@pytest.mark.parametrize("tune", [tuned_by_hand, tuned_by_bootstrap])
def test_a_loaded_pipeline_sends_the_prompts_that_were_tested_whoever_tuned_them(tune, adapter):
    names, model = write_app(), Scripted(guide)
    with dspy.context(lm=redraft.connect(model.lm)):
        module = tune(names["build"]())
        with dspy.context(adapter=adapter):
            tested = compiled(module, metric=lambda row, prediction: row.answer == prediction.answer).program
        sent = []
        for program in (tested, redraft.load("v.json", task=names["Guide"]())):
            model.requests.clear()
            model.configs.clear()
            assert program(**QUESTION).answer == ANSWER
            sent.append((model.requests[:], [config.temperature for config in model.configs]))
    assert sent[0] == sent[1]
    assert "payroll" not in Path("v.json").read_text()
    assert "sk-private" not in Path("v.json").read_text()


def test_a_module_whose_predictors_differ_from_the_variants_is_refused():
    names = write_app()
    compiled(names["build"](), Scripted(guide).lm)
    (other := names["Guide"]()).query = dspy.Predict("question -> terms")
    with pytest.raises(InputError, match="`query` with the fields question, keywords"):
        redraft.load("v.json", Scripted(guide).lm, task=other)


def test_promoting_a_pipeline_that_is_in_no_file_says_how_to_serve_it(client, caplog):
    compiled(write_app()["build"](), Scripted(guide).lm)
    assert redraft.promote("v.json", "rooms@production").promoted
    assert 'program = "app.py:build"' in caplog.text
    with pytest.raises(InputError, match=r'program = "app\.py:build"'):
        redraft.load("rooms@production", Scripted(guide).lm)


def small(messages):
    return "On floor 5 [1]."


def models_asked(*servers):
    asked = [[body["model"] for body in server.bodies] for server in servers]
    for server in servers:
        server.bodies.clear()
    return asked


def save_two_models(drafts, reviews, **options):
    """Saves an untuned loop whose critic has a model of its own."""
    task = redraft.Task("two", "Answer.", ["question"], metric="exact_match", label="answer", **options)
    models = {"draft": redraft.connect("small", api_base=drafts.url, cache=False)}
    models |= {"critique": redraft.connect("big", api_base=reviews.url, cache=False), "refine": models["draft"]}
    opened = open_target(task)
    opened.as_run(opened.program(models)).save("v.json")
    return models


@pytest.mark.parametrize("options", [{}, {"critique": {"model": "big"}}])
def test_each_step_keeps_its_model_when_one_model_is_given_and_the_log_says_so(serve, caplog, options):
    server = serve(lambda messages: APPROVE if "You review" in messages[0]["content"] else "Paris")
    save_two_models(server, server, **options)
    for name in ("small", "newer"):
        redraft.load("v.json", redraft.connect(name, api_base=server.url, cache=False))(**QUESTION)
        assert models_asked(server) == [[name, "big"]]
        assert f"draft runs on {name}, critique runs on big" in caplog.text
    server.keys.clear()
    redraft.load("v.json", dspy.LM("hosted_vllm/small", api_base=server.url, api_key="k", cache=False))(**QUESTION)
    assert (models_asked(server), server.keys) == ([["small", "big"]], {"Bearer k"})


def test_models_on_two_servers_are_given_by_step(serve):
    first, second = serve(small), serve(lambda messages: APPROVE)
    models = save_two_models(first, second)
    with pytest.raises(InputError, match=r'the critique step ran on big.*\{"critique": redraft.connect'):
        redraft.load("v.json", models["draft"])
    redraft.load("v.json", {step: models[step] for step in ("draft", "critique")})(**QUESTION)
    assert models_asked(first, second) == [["small"], ["big"]]
    with pytest.raises(InputError, match="no step 'critic'"):
        redraft.load("v.json", models | {"critic": models["draft"]})


def test_eval_says_which_steps_do_not_run_on_the_given_model(cli, serve):
    write_app(task=TASK.replace('program = "app.py:build"\n', "") + '[draft]\nmodel = "own"\n')
    server = serve(lambda messages: APPROVE if "You review" in messages[0]["content"] else "Paris")
    result = cli("eval", "task.toml", "--limit", 1, *server.flags)
    assert "draft runs on own, critique runs on scripted" in " ".join(result.err.split())


def test_a_pipelines_parts_keep_models_that_its_code_does_not_name(serve):
    names, server = write_app(), serve(guide)
    module, connect = names["build"](), lambda name: redraft.connect(name, api_base=server.url, cache=False)
    module.query.lm, module.answer.critic.model = connect("picker"), connect("big")
    loaded = redraft.load(compiled(module, connect("small")).variant, connect("newer"), task=names["Guide"]())
    assert (loaded.query.lm.name, loaded.answer.lm.name, loaded.answer.critic.lm.name) == ("picker", "newer", "big")


def test_a_program_that_names_its_models_needs_no_flags(cli, serve):
    server = serve(guide)
    lm = f"dspy.LM('hosted_vllm/own', api_base='{server.url}')"
    write_app(APP.replace("checks=[cites]", f"checks=[cites], model={lm}"))
    assert cli("compile", "task.toml", "--search-calls", 60, "--no-track").status == 0
    assert cli("run", "variant.json", "--input", "question=Where is room 57?", "--json").json["output"] == ANSWER
    assert {body["model"] for body in server.bodies} == {"own"}


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"temperature": 0.9, "max_tokens": 77}, {"temperature": 0.9, "limit": 77}),
        ({"reasoning_effort": "low", "top_p": 0.5}, {"reasoning_effort": "low", "top_p": 0.5}),
        ({}, {}),
    ],
)
def test_a_variant_keeps_the_decoding_settings_of_its_lm(cli, serve, settings, sent):
    def last_settings():
        body = server.bodies.pop()
        body["limit"] = body.get("max_tokens") or body.get("max_completion_tokens")
        return {
            key: body[key] for key in ("temperature", "limit", "reasoning_effort", "top_p") if body.get(key) is not None
        }

    write_app(task=TASK.replace('program = "app.py:build"\n', ""))
    server = serve(small)
    lm = dspy.LM("hosted_vllm/small", api_base=server.url, api_key="sk-private", cache=False, **settings)
    variant = redraft.compile("task.toml", lm, method="draft", out="v.json", **QUICK).variant
    redraft.load("v.json", lm)(**QUESTION)
    assert last_settings() == sent
    assert "sk-private" not in Path("v.json").read_text()
    bare = dspy.LM("hosted_vllm/small", api_base=server.url, cache=False)
    for model in (bare, redraft.connect("hosted_vllm/small", api_base=server.url, cache=False)):
        (program := redraft.load("v.json", model))(**QUESTION)
        assert (last_settings(), open_target("v.json").as_run(program).id) == (sent, variant.id)
    with dspy.context(lm=bare.copy(temperature=0.1)):
        redraft.load("v.json")(**QUESTION)
    assert last_settings() == sent
    assert cli("run", "v.json", "--input", "question=New?", "--api-base", server.url).status == 0
    assert last_settings() == sent
    (hotter := redraft.load("v.json", bare.copy(temperature=1.3)))(**QUESTION)
    assert last_settings() == sent | {"temperature": 1.3}
    assert open_target("v.json").as_run(hotter).id != variant.id
    redraft.load("v.json", redraft.connect("other", api_base=server.url, cache=False))(**QUESTION)
    assert last_settings() == {"temperature": 0, "limit": 2048}


def test_a_variant_from_before_decoding_was_stored_keeps_its_id_on_its_lm(serve):
    stored = json.loads((Path(__file__).parents[1] / "formats/v2/methods/draft.json").read_text())["variant"]
    Path("v.json").write_text(json.dumps(stored))
    opened = open_target("v.json", trust_code=True)
    assert opened.as_run(opened.program(Scripted(temperature=0.9).lm)).id == stored["id"]


class Desk(dspy.Module):
    """Only the rows in `rare` reach `special`."""

    def __init__(self, rare):
        self.special, self.usual = SelfRefine("question -> answer"), SelfRefine("question -> answer")
        self.rare = rare

    def forward(self, question):
        return (self.special if question in self.rare else self.usual)(question=question)


@pytest.mark.parametrize("reached", [(), ("train 0", "dev 0", "test 0"), ("train 0", "train 1", "dev 0", "dev 1")])
def test_a_refiner_that_few_rows_reach_does_not_stop_the_others_from_being_tuned(reached):
    def learns(messages):
        return APPROVE if "You review" in messages[0]["content"] else "yes" if len(messages) > 2 else "no"

    data = {
        part: [{"question": f"{part} {n}", "answer": "yes"} for n in range(12)] for part in ("train", "dev", "test")
    }
    result = compiled(Desk(reached), Scripted(learns).lm, data=data, search_calls=200)
    assert result.program(question="new").answer == "yes"
    assert any("`special`" in note for note in result.search.notes) == (len(reached) < 4)


def test_a_compile_that_met_unreadable_replies_asks_again_once_the_model_is_repaired(cli, serve):
    write_app()
    server = serve(lambda messages: "10")
    compile_it = ("compile", "task.toml", "--search-calls", 60, "--no-track", "--no-baselines", *server.flags)
    run_it = ("run", "task.toml", "--input", "question=Where is room 57?", "--json", *server.flags)
    for command in (run_it, compile_it):
        failed = cli(*command)
        assert "unreadable reply '10', where your module expects <keywords>...</keywords>" in failed.err + failed.out
    server.script = guide
    assert (cli(*compile_it).status, cli(*run_it).json["stop_reason"]) == (0, "finished")
