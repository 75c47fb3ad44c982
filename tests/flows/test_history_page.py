from pathlib import Path

from stack import deliver, mlflow_client, quick
from support import linreg


def night(day, change=None):
    deliver(day, change)
    return quick("days", "--exclude", "date")


def test_pages_say_which_version_serves_and_why(api):
    first, second = night(0).json, night(1).json
    assert "<small>version 2</small>" in Path(second["report"]).read_text()
    copy = Path(linreg("report", "price").out.strip())
    assert "<b>Version 2 serves</b>" in copy.read_text()

    linreg("rollback", "price", "--reason", "an <odd> week")
    for path in (copy, second["report"], linreg("report", "price", "-o", "now.html").out.strip()):
        top = Path(path).read_text().partition("<h1>")[0]
        assert top.count(" serves</b>") == 1 and "Version 1 serves" in top
        assert "about version 2, which does not" in top and "an &lt;odd&gt; week" in top
    assert "which does not" not in Path(first["report"]).read_text()

    assert night(2).json["decision"] == "kept"
    files = [deliver(day, lambda rows: rows.assign(price=rows.price * 1000)) for day in (3, 4)]
    blocked = quick("days", "--exclude", "date")
    assert blocked.status == 3
    assert all(f"--accept {file}" in blocked.json["reason"] for file in files)
    history = Path(linreg("history", "price", "--json").json["report"])
    page = history.read_text()
    for told in (
        "Version 1 serves, and is held",
        "rolled back from version 2 to version 1",
        "linreg promote price 1",
        "The last run was blocked",
        "days/003.csv",
        "Live error",
        "effect of one unit on price",
    ):
        assert told in page

    linreg("promote", "price", 2)
    top = Path(second["report"]).read_text().partition("<h1>")[0]
    assert "Version 2 serves" in top and "Version 1 serves" not in top
    assert "<h2>Version 2 serves</h2>" in history.read_text()


def test_a_page_names_its_version_also_after_one_was_deleted(api):
    night(0), night(1)
    mlflow_client().delete_model_version("price", "2")
    third = night(2).json
    assert f"<small>version {third['version']}</small>" in Path(third["report"]).read_text()
    assert third["version"] == 3
