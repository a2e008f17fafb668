"""The guide's commands run, and the same questions in Spark SQL get the same answers."""

import re
import shlex

from servers import ROOT


def test_every_command_of_the_guide_has_an_answer(demo, monkeypatch):
    monkeypatch.chdir(demo.folder)
    blocks = re.findall(r"```sh\n(.+?)```", (ROOT / "docs/guides/campaign.md").read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        command, _, redirected = line.partition(" > ")
        program, *arguments = shlex.split(command)
        if program == "printf":
            demo.write(redirected, arguments[0].replace("\\n", "\n"))
        elif arguments[0] == "save":
            demo(*arguments)
        else:
            outcome = demo(*arguments, "--json")
            assert "Warning" not in outcome.err, line
            assert len(outcome.out.splitlines()) > 1 if "--csv" in arguments else outcome.rows[0]["users"] > 0, line
    assert "never-seen" in (demo.folder / "not-reached.csv").read_text()


def test_the_questions_in_spark_sql_equal_the_counts(spark, demo):
    demo("save", "customers", "--ids", demo.write("customers.txt", "u000001\nu000002\nu000003\nnever-seen\n"))
    for name in ("segment_sketches", "sampled_events", "saved_segments", "saved_ids"):
        spark.read.format("delta").load(str(demo.folder / "warehouse" / name)).createOrReplaceTempView(name)
    page = (ROOT / "docs/reference/tables.md").read_text().partition("## The questions in Spark SQL")[2]
    questions = re.findall(r", as `(.+?)`.+?```sql\n(.+?)```", page, re.DOTALL)
    assert len(questions) == 4
    for expression, query in questions:
        assert spark.sql(query).first()[0] == demo.users(expression) > 0, expression
