import json
import sqlite3
from contextlib import closing

import pytest
from support.engine import Scripted

import redraft
from redraft import InputError, Task
from redraft.metrics.sql import query_result, sql_match, sql_runs
from redraft.tasks.calling import as_score
from redraft.variants.state import capture

SCRIPT = """
CREATE TABLE teams (id INTEGER PRIMARY KEY, title TEXT);
CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, sex TEXT, pay REAL, `2024 bonus`, team REFERENCES teams(id));
CREATE TABLE grounds (city TEXT, host REFERENCES teams(id), guest REFERENCES teams(id));
INSERT INTO teams VALUES (1, 'Red'), (2, 'Blue');
INSERT INTO people VALUES (1, 'Ann', 'F', 0.1, 5, 1), (2, 'Bo', 'M', 0.2, 6, 1), (3, 'Cy', 'M', 0.3, 7, 2);
"""


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "databases" / "staff #1.sqlite"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(SCRIPT)
    return path


@pytest.mark.parametrize(
    "query",
    [
        "Here it is:\n```sql\nSELECT name FROM people;\n```",
        'SELECT "name" FROM people WHERE sex = "F" OR name IN ("Bo", "Cy")',
        'SELECT count(*) AS "how many" FROM people ORDER BY "how many"',
        "SELECT group_concat(name, \", \") FROM people WHERE name LIKE 'a%'",
        "WITH t AS (SELECT 'Mx ' || name AS name FROM people) SELECT * FROM t WHERE name = 'Mx Bo'",
        "SELECT 1 FROM people a JOIN people b ON a.team = b.team",
        "SELECT 1 FROM people a WHERE pay = (SELECT max(pay) FROM people WHERE team = a.team)",
        "SELECT * FROM (SELECT sex AS name FROM people) WHERE name = 'F'",
        "WITH t(n) AS (SELECT name FROM people) SELECT \"n\" FROM t WHERE n != 'Zed'",
    ],
)
def test_a_sound_query_passes(database, query):
    assert sql_runs({}, query, databases=database).passed


@pytest.mark.parametrize(
    ("query", "feedback"),
    [
        ("SELECT title FROM people", "It is in teams. Join teams ON people.team = teams.id."),
        ("SELECT p.title FROM people p JOIN teams t", "people has no column title. It is in teams: write t.title"),
        ("SELECT teams.title FROM people", "teams is not in the FROM of the SELECT that uses teams.title. Join teams"),
        ("SELECT teams.title FROM teams AS t", "It is in teams: write t.title."),
        ("SELECT title FROM teams EXCEPT SELECT title FROM people", "It is in teams. Join teams ON"),
        ("SELECT t.title FROM people WHERE team IN (SELECT t.id FROM teams t)", "It is in teams. Join teams ON"),
        ("SELECT 1 FROM teams t WHERE id IN (SELECT p.title FROM people p)", "It is in teams: write t.title."),
        ("SELECT city FROM people p", "Join teams ON p.team = teams.id. Join grounds ON grounds.host = teams.id"),
        ("SELECT title FROM grounds", "Join teams ON grounds.host = teams.id, or ON grounds.guest = teams.id."),
        ("SELECT 1 FROM people p JOIN teams t ON t.team = p.team", "no column team. Join them ON p.team = t.id."),
        ("SELECT name FROM people p JOIN teams t ON t.id = t.id", "with itself. Join the tables ON p.team = t.id."),
        ("SELECT 1 FROM teams t WHERE EXISTS (SELECT 1 FROM people p WHERE id = P.ID)", "ON p.team = t.id."),
        (
            "SELECT 1 FROM people a, people b WHERE a.pay = a.pay",
            "a.pay = a.pay compares a column with itself. Compare",
        ),
        ("SELECT city FROM (SELECT id FROM people)", "the subquery has: id. It is in grounds. Use that table."),
        ("WITH w AS (SELECT sum(pay) AS spent FROM people) SELECT spend FROM w", "w has: spent."),
        ("WITH w AS (SELECT * FROM teams) SELECT p.title FROM w, people p", "It is in w: write w.title."),
        ("SELECT id FROM people WHERE name = Ann", "If it is a value, write 'Ann'."),
        ("SELECT 1 FROM teams WHERE id IN (SELECT team FROM people WHERE title = 'red')", "It is stored as 'Red'."),
        ("SELECT label FROM teams", "There is no column label. teams has: id, title."),
        ("SELECT * FROM staff", "The tables are: teams, people, grounds."),
        ("SELECT id FROM people, teams", "id is in teams and in people."),
        ("SELECT 2024 bonus + 1 FROM people", "Write 2024 bonus as `2024 bonus`."),
        ('SELECT "nmae" FROM people', 'SQLite reads "nmae" as a string.'),
        ('SELECT name FROM people WHERE "salary" > 1', 'SQLite reads "salary" as a string.'),
        ('SELECT max("title") FROM people', "It is in teams."),
        ("SELECT id FROM teams WHERE title = 'red'", "It is stored as 'Red'."),
        ('SELECT count(*) FROM people p WHERE p.sex = "female"', "Its values are: 'F', 'M'."),
        ("SELECT id FROM teams WHERE title != 'red'", "It is stored as 'Red'."),
        ("SELECT id FROM teams WHERE title = 'Green'; -- or so", "Its values are: 'Blue', 'Red'."),
        ("SELECT id FROM people WHERE name = 'Blue'", "That value is in teams.title."),
        ("SELECT name FROM people WHERE pay > 1", "finds no rows"),
        ("SELECT max(pay) FROM people WHERE pay > 1", "finds no rows"),
        ("SELECT 3", "reads no table"),
        ("", "there is no query"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("SELECT '\0'", "null character"),
        ("SELECT " + "(" * 5000, "fails"),
    ],
)
def test_the_check_says_what_would_be_right(database, query, feedback):
    score = as_score(sql_runs({}, query, databases=database))
    assert score.value < 0.5
    assert feedback in score.feedback


@pytest.mark.parametrize(
    ("query", "fix"),
    [
        ("SELECT title FROM people", "SELECT teams.title FROM people JOIN teams ON people.team = teams.id"),
        (
            "SELECT id, t.title FROM people WHERE sex = 'F'",
            "SELECT people.id, teams.title FROM people JOIN teams ON people.team = teams.id WHERE sex = 'F'",
        ),
        (
            "SELECT p.title FROM people p JOIN teams t ON t.team = p.team",
            "SELECT t.title FROM people AS p JOIN teams AS t ON p.team = t.id",
        ),
        (
            "SELECT title FROM teams EXCEPT SELECT title FROM people",
            "SELECT title FROM teams EXCEPT SELECT teams.title FROM people JOIN teams ON people.team = teams.id",
        ),
        # The schema does not say which of two keys is meant, or what an unknown name should be.
        ("SELECT title FROM grounds", None),
        ("SELECT label FROM teams", None),
        ("SELECT city FROM (SELECT id FROM people)", None),
        ("SELECT title, label FROM people", None),
        ("SELECT title FROM teams WHERE team NOT IN (SELECT team FROM people)", None),
    ],
)
def test_the_check_fixes_a_column_in_the_wrong_table_where_the_schema_has_one_way(database, query, fix):
    assert getattr(sql_runs({}, query, databases=database), "fix", None) == fix


def test_the_loop_takes_the_checks_fix_with_no_further_call(database):
    check, model = {"use": "sql_runs", "databases": database}, Scripted(lambda messages: "SELECT title FROM people")
    result = redraft.SelfRefine(Task("sql", "Write SQL.", ["question"], checks=[check]), model.lm)(question="Titles?")
    assert result.output == "SELECT teams.title FROM people JOIN teams ON people.team = teams.id"
    assert result.usage.calls == 1


def test_an_empty_result_may_be_allowed_and_a_wrong_spelling_still_fails(database):
    search = "SELECT id FROM people WHERE name = '{}'"
    assert sql_runs({}, search.format("Zed"), databases=database, allow_empty=True).passed
    assert not sql_runs({}, search.format("ann"), databases=database, allow_empty=True).passed


@pytest.mark.parametrize(
    "query", ["DELETE FROM people", "DROP TABLE teams", "ATTACH '{}' AS x", "VACUUM INTO '{}'", "PRAGMA user_version=2"]
)
def test_a_query_changes_nothing(database, query):
    before = database.read_bytes()
    assert "only a SELECT" in sql_runs({}, query.format(database.with_name("new")), databases=database).feedback
    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def test_a_query_is_held_to_its_time_and_size(database):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    assert "ran for over 0.05 s" in sql_runs({}, endless.format("max(i)"), databases=database, seconds=0.05).feedback
    assert "over 50 MB" in sql_runs({}, endless.format("zeroblob(900000)"), databases=database).feedback
    assert "too big" in sql_runs({}, "SELECT zeroblob(900000000)", databases=database).feedback


@pytest.mark.parametrize(
    ("label", "query", "feedback"),
    [
        ("SELECT name, pay FROM people", "SELECT pay, name FROM people ORDER BY 1 DESC", ""),
        ("SELECT sum(pay) FROM people WHERE id < 3", "SELECT pay FROM people WHERE id = 3", ""),
        ("SELECT * FROM (SELECT id FROM people ORDER BY id)", "SELECT id FROM people ORDER BY id DESC", ""),
        ("SELECT id FROM people ORDER BY id", "SELECT id FROM people ORDER BY id DESC", "wrong order"),
        ("SELECT id, name FROM people", "SELECT 4 - id, name FROM people", "wrong values"),
        ("SELECT sex FROM people", "SELECT DISTINCT sex FROM people", "too few rows"),
        ("SELECT name FROM people", "SELECT * FROM people", "6 columns, where the question asks for 1"),
        ("SELECT count(*) FROM people", "SELECT 3", "reads no table"),
    ],
)
def test_the_metric_compares_rows(database, label, query, feedback):
    score = sql_match({"gold": label}, query, label="gold", databases=database)
    assert score.value == (not feedback)
    assert feedback in score.feedback


@pytest.mark.parametrize(("label", "fault"), [("SELECT x", "fails"), ("SELECT 1 WHERE 0", "returns no rows")])
def test_a_label_that_proves_nothing_is_refused(database, label, fault):
    with pytest.raises(InputError, match=fault):
        sql_match({"gold": label}, "SELECT 1 WHERE 0", label="gold", databases=database)


@pytest.mark.parametrize(("name", "fault"), [("shop", "has no database"), ("../x", "is a path"), ("text", "be read")])
def test_a_bad_database_is_named(database, name, fault):
    database.with_name("text.db").write_text("This is no database, but it is long enough to have a header.")
    with pytest.raises(InputError, match=fault):
        sql_runs({"db_id": name}, "SELECT 1", databases=database.parent)


def test_the_built_in_task_reads_a_folder_of_rows_with_its_own_databases(database):
    folder = database.parent.parent
    for split in ("train", "dev", "test"):
        row = {"db_id": database.stem, "schema": "people(name)", "question": split, "query": "SELECT name FROM people"}
        (folder / f"{split}.jsonl").write_text(json.dumps(row))
    task = Task.load("sql")
    assert task.metric(task.splits.dev[0], task.splits.dev[0]["query"]).passed
    task = task.with_data(folder)
    assert task.metric(task.splits.dev[0], "SELECT p.name FROM people p").passed
    with pytest.raises(InputError, match=r"0 files named train\.\*"):
        task.with_data(database.parent)


def test_a_saved_variant_finds_its_databases():
    model = Scripted(lambda messages: "SELECT title FROM products").lm
    task = Task.load("sql")
    capture(task, redraft.load(task, model)).save("sql.json")
    with pytest.raises(InputError, match="reads a database"):
        redraft.load("sql.json", model)
    program = redraft.load("sql.json", model, trust_code=True)
    assert program.spec.check({"db_id": "shop", "schema": "", "question": ""}, "SELECT city FROM customers").passed


@pytest.mark.parametrize("ending", ["; -- note", " -- note", ";\n/* note */", " /* note", " LIMIT 9; -- note\n", ";"])
def test_a_labels_order_counts_whatever_follows_it(database, ending):
    row = {"gold": f"-- by pay\nSELECT name FROM people ORDER BY pay{ending}"}
    queries = (f"SELECT name FROM people ORDER BY id {direction}" for direction in ("ASC", "DESC"))
    assert [sql_match(row, query, label="gold", databases=database).value for query in queries] == [1, 0]


@pytest.mark.parametrize(
    "label", ["SELECT name FROM people ORDER BY team", "SELECT name FROM people ORDER BY (team + 0) LIMIT 3"]
)
def test_rows_that_tie_under_the_labels_order_may_come_in_any_order(database, label):
    queries = (f"SELECT name FROM people ORDER BY {keys}" for keys in ("team, name", "team, name DESC", "name DESC"))
    assert [sql_match({"gold": label}, q, label="gold", databases=database).value for q in queries] == [1, 1, 0]


@pytest.mark.parametrize(
    "condition",
    [
        "name != 'Zed'",
        "name <> 'Blue'",
        "name NOT IN ('Zed', 'Bo')",
        "name NOT LIKE 'Z%'",
        "NOT (name = 'Zed' OR name LIKE 'Y%')",
        "team NOT IN (SELECT id FROM teams WHERE title = 'Green')",
        "1 EXCEPT SELECT id FROM people WHERE name = 'Zed'",
    ],
)
def test_an_excluded_value_need_not_be_stored(database, condition):
    assert sql_runs({}, f"SELECT id FROM people WHERE {condition}", databases=database).passed


FEATURES = """
CREATE VIRTUAL TABLE notes USING fts5(body);
INSERT INTO notes VALUES ('a red kite');
CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
INSERT INTO boxes VALUES (1, 0, 2);
CREATE TABLE items (tags TEXT, price REAL, doubled AS (2 * price));
INSERT INTO items VALUES ('["a", "b"]', 2);
CREATE TABLE gone (x);
CREATE VIEW stale AS SELECT x FROM gone;
DROP TABLE gone;
"""


@pytest.fixture(params=["file", "script"])
def featured(request, database):
    if request.param == "script":
        database.with_suffix(".sql").write_text(FEATURES)
        return database.with_suffix(".sql")
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(FEATURES)
    return database


@pytest.mark.parametrize(
    "query",
    [
        "SELECT body FROM notes WHERE notes MATCH 'kite' ORDER BY rank",
        "SELECT count(*) FROM notes('kite')",
        "SELECT id FROM boxes WHERE low < 1",
        "SELECT value FROM items, json_each(items.tags) WHERE value = 'a'",
        'SELECT "value" FROM items, json_tree(tags)',
        'SELECT "doubled" FROM items',
    ],
)
def test_whatever_sqlite_can_select_is_scored(featured, query):
    assert sql_runs({}, query, databases=featured).feedback == ""
    assert sql_match({"gold": query}, query, label="gold", databases=featured).passed


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM notes RETURNING 1",
        "UPDATE boxes SET low = 1 RETURNING 1",
        "SELECT * FROM stale",
        "SELECT y FROM items",
    ],
)
def test_a_write_to_a_virtual_table_or_a_stale_view_fails_only_that_query(featured, query):
    assert sql_runs({}, query, databases=featured).value == 0
    assert sql_runs({}, "SELECT body FROM notes", databases=featured).passed


@pytest.mark.parametrize(
    "reply",
    ["Here: ```sql\n{}\n```", "````sql\n{}\n````", "```sql {}```", "Use ```{}```.", "```sql\n{}\n```\n```\nAnn\n```"],
)
def test_a_query_is_found_in_any_fence(database, reply):
    assert sql_runs({}, reply.format("SELECT name FROM people"), databases=database).passed


@pytest.mark.parametrize(
    ("clauses", "right", "wrong"),
    [
        ("ORDER BY team LIMIT 1", ["Ann", "Bo"], ["Cy"]),
        ("ORDER BY team DESC LIMIT 2; -- note", ["Cy Ann", "Cy Bo"], ["Ann Bo", "Bo Cy", "Cy Cy"]),
        ("ORDER BY team LIMIT 2 OFFSET 1", ["Ann Cy", "Bo Cy"], ["Ann Bo"]),
        ("ORDER BY team DESC LIMIT 1, 1", ["Ann", "Bo"], ["Cy"]),
        ("ORDER BY pay LIMIT 1 OFFSET 1", ["Bo"], ["Ann", "Cy"]),
    ],
)
def test_a_limit_that_cuts_through_a_tie_accepts_any_of_the_tied_rows(database, clauses, right, wrong):
    def passes(names):
        query = " UNION ALL ".join(f"SELECT name FROM people WHERE name = '{name}'" for name in names.split())
        return sql_match({"gold": f"SELECT name FROM people {clauses}"}, query, label="gold", databases=database).passed

    assert list(filter(passes, right + wrong)) == right


@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        ("SELECT name, id FROM people", "```sql\nSELECT p.id * 1.0, p.name FROM people p\n```", True),
        ("SELECT sum(pay) FROM people", "SELECT 0.6 FROM teams LIMIT 1", True),
        ("SELECT 1 UNION ALL SELECT 2", "SELECT 2 UNION ALL SELECT 1", True),
        ("SELECT name FROM people ORDER BY pay", "SELECT name FROM people ORDER BY pay DESC", False),
        ("SELECT sex FROM people", "SELECT DISTINCT sex FROM people", False),
        ("SELECT 1", "SELECT '1'", False),
    ],
)
def test_two_queries_agree_if_they_have_the_same_result(database, one, other, agree):
    assert (query_result({}, one, databases=database) == query_result({}, other, databases=database)) == agree
    assert query_result({}, "SELECT nothing FROM people", databases=database) is None


def test_p_correct_counts_queries_with_one_result_as_agreeing(database):
    task = Task("ask", "Write SQL.", ["question"], checks=[{"use": "sql_runs", "databases": str(database)}])
    model = Scripted(["SELECT max(id) FROM teams", "SELECT count(*) FROM people", "SELECT count(name) FROM people"])
    loop = redraft.SelfRefine(task, model.lm, repair="resample", rounds=2, weights={"agreement": 4}, stop_probability=1)
    first, second, third = loop(question="How many people?").attempts
    assert first.p_correct < second.p_correct == third.p_correct
