import copy
import gzip
import json
from datetime import date, datetime, time, timedelta

import pytest
from optional import Library

from potato_xdist.datasets import load
from potato_xdist.datasets.rows import unshared
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import plain

openpyxl = Library("openpyxl")
pandas = Library("pandas")
xlsxwriter = Library("xlsxwriter")
yaml = Library("yaml")

ROWS = [
    {"id": "007", "userQuery": 'Größe, "groß"; oder\tklein?', "answer": "no"},
    {"id": "b", "userQuery": "two\nlines", "answer": "12:30"},
    {"id": "c", "userQuery": " 東京は? ", "answer": ""},
]
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n"),
    "a.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "b.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "b.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter", startrow=2, startcol=1),
    "a.yaml": lambda frame, path: path.write_text(yaml.safe_dump(frame.to_dict("records"))),
    "b.yml": lambda frame, path: path.write_text(yaml.safe_dump_all(frame.to_dict("records"))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_real_tools_save_comes_back_unchanged(read, tmp_path, name):
    WRITERS[name](pandas.DataFrame(ROWS), tmp_path / name)
    dataset = read(name)
    assert (dataset.rows, dataset.ids, dataset.notes) == (ROWS, ["007", "b", "c"], [])


@pytest.mark.parametrize("name", [*WRITERS, "."])
def test_a_git_lfs_pointer_is_refused(read, tmp_path, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    (tmp_path / ("a.yaml" if name == "." else name)).write_text(pointer)
    with pytest.raises(UsageError, match="Git LFS"):
        read(name)


@pytest.mark.parametrize(
    "text",
    [
        "Ann has 3 hens, and buys 2. How many has she now?\t5\nBo has 9 figs, and eats 1. How many are left?\t8\n",
        "鳥が三羽います。全部で何羽ですか\t3\n本が五冊あります。全部で何冊ですか\t5\n",
        "Which is a fruit?,fig,oak,ash,elm,A\nWhich is a metal?,wax,tin,air,ice,B\n",
        "次のうち果物はどれか,梨,松,杉,竹,A\n次のうち金属はどれか,水,鉄,木,土,B\n金属でないものは,水,鉄,金,銀,A\n",
        "q1,red\nq2,green\n",
        "1,cat\n2,dog\n",
        "great film,pos\nawful,neg\nloved it,pos\n",
        "What is the capital of Peru?\nWho wrote Emma?\n",
        'Ann\t"Not now," she said to the man at the door.\nBo\t"Why not," he asked her in the end.\n',
        "ann@example.com,Ann\nbo@example.com,Bo\n",
        "14 apples\n11 plums\n",
        "1.5e-02,red\n2.5e-02,blue\n",
        "7.3\n37.6\n74\n",
        "yes,yes\nno,yes\n",
    ],
)
def test_a_table_without_a_header_needs_columns(read, text):
    with pytest.raises(UsageError, match="columns="):
        read("a.csv", text).rows[0].fresh().values()
    with pytest.raises((UsageError, KeyError), match="columns="):
        read("a.csv").rows[0]["question"]
    cells = [line.split("\t" if "\t" in text else ",") for line in text.splitlines()]
    dataset = read("a.csv", columns=list("uvwxyz"[: len(cells[0])]))
    assert ([[*row.values()] for row in dataset.rows], dataset.notes) == (cells, [])


@pytest.mark.parametrize(
    "text",
    [
        "Land,2023,2024\nPeru,5,7\nChad,6,8\n",
        "question,2024\nWho won?,2019\nWho lost?,2020\n",
        "model,1,5,10\nsmall,0.1,0.2,0.3\nlarge,0.4,0.5,0.6\n",
        "Who,What did you think of the answer that you got?\nAnn,It was too long for me.\nBo,I liked it a lot.\n",
        "How old are you?,Where do you live?\n31,Lima\n45,Oslo\n",
        "What the customer asked us,What the agent should say\nWhere is it?,On its way.\nMay I pay later?,No.\n",
        "Question,A,B,C,D,Answer\nWhich is first?,A,B,C,D,A\nWhich is a metal?,wax,tin,air,ice,B\n",
        "質問,答え\n日本の首都はどこですか,東京\n一年は何か月ですか,12\n",
        ",0,1\n0,5,6\n1,7,8\n",
    ],
)
def test_an_odd_header_is_still_a_header(read, text):
    assert len(read("a.csv", text).rows) == 2


@pytest.mark.parametrize(
    ("columns", "code", "texts"),
    [
        pytest.param(None, 1, ["2 failed", 'add columns=["cat", "chat"] to @cases'], id="no columns"),
        pytest.param(["cat", "chat"], 0, ["2 passed"], id="the first line is the header"),
        pytest.param(["en", "fr"], 0, ["3 passed"], id="the first line is a row"),
    ],
)
def test_reading_by_position_needs_columns_wherever_it_happens(project, columns, code, texts):
    project.write("words.csv", "cat,chat\ndog,chien\ncow,vache\n")
    project.write("helper.py", "def cells(row): return list(row.values())")
    project.suite(f"""
    from helper import cells
    from potato_xdist import cases

    @cases("words.csv", columns={columns})
    def test_it(case):
        assert len(cells(case)) == 2
    """)
    project.pytest().expect(code, *texts)


def test_a_row_under_a_header_is_otherwise_a_plain_dict(read):
    row = read("a.csv", "q,a\nx,y\n").rows[0].fresh()
    assert {**row} == dict(row.items()) == json.loads(json.dumps(row)) == copy.deepcopy(row) == {"q": "x", "a": "y"}
    assert list(unshared(row).values()) == ["x", "y"]  # as an evaluator gets it


def test_a_header_that_is_not_plain_names_is_noted_unless_cases_names_a_column(read):
    assert "line 1 was read as the header" in read("a.csv", "What is 2+2?,4\nAnd 3+3?,6\n").notes[0]
    assert read("a.csv", "Land,2024\nPeru,5\n", inputs="land").notes == []


def test_the_line_that_the_error_offers_reads_the_same_rows(read):
    for text in ("Cases\n\nQ; A \nx;y\n", ",q\n0,x\n"):
        before = read("a.csv", text)
        assert read("a.csv", columns=list(before.rows[0])).ids == before.ids


@pytest.mark.parametrize(
    "text", ["Is it on time?\nIs it late?\nIs it lost?\n", "Cities\nTown or city\nLima\nOslo\n", "2\n3\n4\n"]
)
def test_a_column_that_cases_names_is_the_header(read, text):
    *_, name, first, second = text.splitlines()
    rows = [{name: first}, {name: second}]
    assert read("a.csv", text, inputs=name).rows == read("a.csv", columns=[name]).rows == rows


@pytest.mark.parametrize(
    "text",
    [
        "City or town\nLima\nOslo\n",
        "sample count\n15\n24\n",
        "'age'\n49\n42\n",
        "# Choices\n4\n5\n",
        "passage\nAnn, who was late, ran.\nSo, she won.\n",
    ],
)
def test_one_column_may_have_an_odd_header(read, text):
    assert len(read("a.csv", text).rows) == 2


def test_a_remark_beside_a_sheets_table_is_no_cell_of_it(read, tmp_path):
    def save(*remark):
        book = openpyxl.Workbook()
        for row in (["question", "answer"], ["x", "y", *remark], [None, None, *remark], ["z", "w"]):
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")

    save(None, "ask the team")
    dataset = read("a.xlsx")
    assert dataset.rows == [{"question": "x", "answer": "y"}, {"question": "z", "answer": "w"}]
    assert "not read, on line 2, 3" in dataset.notes[0]
    save("touches the table")
    with pytest.raises(UsageError, match="line 2 has 3 cells"):
        read("a.xlsx")


@pytest.mark.parametrize("options", [{}, {"columns": ["prompt"]}])
def test_a_remark_beside_one_exported_column_is_no_part_of_it(read, options):
    dataset = read("a.csv", "prompt,,\nTell a joke,,\n,,\nWrite a poem,,check this\nSing,,\n", **options)
    assert [row["prompt"] for row in dataset.rows] == ["Tell a joke", "Write a poem", "Sing"]
    assert "not read, on line 4" in dataset.notes[0]


def test_an_empty_column_loses_no_column_that_has_a_name(read):
    assert read("a.csv", "My title,,\n,,\nquestion,,remark\nx,,\ny,,\nz,,r\n").rows[2]["remark"] == "r"
    assert read("a.csv", "x,,\ny,,\nz,,r\n", columns=["a", "b", "c"]).rows[2]["c"] == "r"


@pytest.mark.parametrize("above", ["Owner,Sales\nDate,2024-01-02\n\n", "Input,Output\n", "QA set,v2,\n"])
def test_what_is_above_the_header_that_cases_names_is_a_title(read, above):
    dataset = read("a.csv", f"{above}question,answer\nx,1\ny,2\n", inputs="question")
    assert [row["question"] for row in dataset.rows] == ["x", "y"]
    assert "read as a title" in dataset.notes[0]


def test_a_dropped_comma_at_the_end_of_a_lone_cell_is_noted(read):
    assert "the ',' that ends line 2 was dropped" in read("a.csv", "prompt\nDear Sir,\nHello\n").notes[0]
    assert read("a.csv", "prompt,\nDear Sir,\nHello,\n").notes == []


def test_columns_pass_over_a_title(read):
    dataset = read("a.csv", "QA set,\n,\nWhat is 2+2?,4\nAnd 3+3?,6\n", columns=["q", "a"])
    assert ([row["a"] for row in dataset.rows], "read as a title" in dataset.notes[0]) == (["4", "6"], True)


def test_columns_find_the_separator_of_cells_that_span_lines(read):
    rows = read("a.csv", 'x;"a, b\nc, d\ne, f"\n', columns=["q", "a"]).rows
    assert rows == [{"q": "x", "a": "a, b\nc, d\ne, f"}]


def test_columns_never_make_a_header_a_case_in_silence(read):
    assert read("a.csv", "0,1\n5,6\n", columns=["0", "1"]).rows == [{"0": "5", "1": "6"}]
    assert "If it is the header" in read("a.csv", "question,answer\nWhy?,y\n", columns=["q", "a"]).notes[0]
    assert "If it is the header" in read("a.csv", "q,answer\nx,y\n", columns=["q", "a"]).notes[0]
    for name, columns, message in (
        ("a.csv", ["q"] * 2, "repeats"),
        ("a.csv", "q", "a name"),
        ("a.json", ["q"], "only"),
    ):
        with pytest.raises(UsageError, match=message):
            read(name, columns=columns)


def test_a_last_row_of_totals_is_noted(read):
    assert "line 4 starts with 'Total'" in read("a.csv", "q,n\nx,1\ny,2\nTotal,3\n").notes[0]
    assert read("a.csv", "q,n\nx,1\nTotal cost?,3\n").notes == []


def test_a_row_keeps_its_spelling_and_ignores_letter_case(read):
    row = read("a.csv", "userQuery,Answer\nx,y\n").rows[0].fresh()
    assert "{userQuery}".format(**row) == row["userquery"] == row.get("USERQUERY") == "x"
    row["userquery"] = "z"
    assert (row.pop("answer"), row) == ("y", {"userQuery": "z"})


def test_yaml_scalars_stay_as_they_were_written(read):
    texts = ["no", "On", "007", "12:30", "2024-01-02", "0x1F", "1_000", "+49", "12e3", "="]
    row = read("a.yaml", f"- texts: [{', '.join(texts)}]\n  rest: [1, -0.5, 1e-5, true, null]\n  no:").rows[0]
    assert row == {"texts": texts, "rest": [1, -0.5, 1e-5, True, None], "no": None}


def test_limits_hold_after_unpacking(read, tmp_path, monkeypatch):
    def aliases(count, shape):
        return "- a0: &a0 {x: y}\n" + "".join(
            f"  a{n + 1}: &a{n + 1} {shape.replace('@', f'*a{n}')}\n" for n in range(count)
        )

    assert read("a.yaml", aliases(5, "[@, @]")).rows
    for text, message in (
        (aliases(40, "[@, @]"), "limit"),
        (aliases(40, "{<<: [@, @]}"), "limit"),
        (aliases(120, "[@]"), "nested"),
    ):
        with pytest.raises(UsageError, match=message):
            read("a.yaml", text)
    monkeypatch.setattr("potato_xdist.datasets.rows.MAX_BYTES", 30_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"q\n" + b"x" * 30_000))
    pandas.DataFrame({"q": ["x" * 30_000]}).to_excel(tmp_path / "a.xlsx")
    for name in ("a.csv.gz", "a.xlsx"):
        with pytest.raises(UsageError, match="unpacked, the file is over the limit"):
            read(name)


def test_a_workbooks_cells_read_as_they_are_shown(read, tmp_path):
    cells = [
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (7, "000", "007"),
        (0.125, "0%", "13%"),
        (2.5, "0.00", "2.50"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (-5, "#,##0.00\\ [$€-407]", "-5.00 €"),
        (time(12, 30), "h:mm", "12:30"),
        (time(15, 5), "h:mm AM/PM", "3:05 PM"),
        (timedelta(hours=26), "[h]:mm:ss", "26:00:00"),
        (date(2024, 1, 2), "mm-dd-yy", "2024-01-02"),
        (date(2024, 1, 2), "dd.mm.yyyy", "02.01.2024"),
        (datetime(2024, 1, 2, 3, 4), "d-mmm-yy hh:mm", "2-Jan-24 03:04"),
        (0.5, "# ?/?", "0.5"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["answer"])
    for line, (value, format, _) in enumerate(cells, 2):
        book.active.cell(line, 1, value).number_format = format
    book.create_sheet("More").append(["x"])
    book.save(tmp_path / "a.xlsx")
    dataset = read("a.xlsx")
    assert [row["answer"] for row in dataset.rows] == [text for _, _, text in cells]
    assert ["'More'" in dataset.notes[0], "?/?" in dataset.notes[1]] == [True, True]

    book.active["A2"] = "=1+1"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UsageError, match="A2 has no stored result"):
        read("a.xlsx")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "answer")
        sheet.write_formula("A2", "=1+1", None, 2)
    assert read("a.xlsx").rows == [{"answer": "2"}]


def test_a_file_for_each_case(read, project):
    for name, text in {"a.json": '{"q": 1}', "deep/b.v2.yaml": "q: 2", "README.md": "x", ".hidden.json": "x"}.items():
        project.write(f"cases/{name}", text)
    folder = project.path / "cases"
    dataset = read(str(folder))
    assert (dataset.rows, dataset.ids) == ([{"q": 1}, {"q": 2}], ["a", "deep/b.v2"])
    assert "README.md" in dataset.notes[0]
    assert (read(f"{folder}/**/*.yaml").ids, read(str(folder), id="q").ids) == (["deep/b.v2"], ["1", "2"])
    project.write("cases/c.json", "[{}]")
    for source, message in ((str(folder), "c.json is not one case"), (f"{folder}/*.yml", "no JSON or YAML file")):
        with pytest.raises(UsageError, match=message):
            read(source)


def test_blank_cells_from_pandas_are_none():
    frame = pandas.DataFrame({"id": ["a", "b"], "topic": ["x", None], "n": pandas.array([1, None], "Int64")})
    dataset = load(frame.to_dict("records"), None, "id", ["topic", "n"], "topic")
    assert [(list(row.tags), row.group) for row in dataset.rows] == [(["x", "1"], "x"), ([], None)]
    with pytest.raises(UsageError, match="row 2 has no 'topic'"):
        load(frame, None, "topic", ())
    assert plain(frame) == [{"id": "a", "topic": "x", "n": 1}, {"id": "b", "topic": None, "n": None}]
    assert (plain(frame["n"]), plain(frame.iloc[1])) == ([1, None], {"id": "b", "topic": None, "n": None})
    assert plain(frame.set_index("id")[["n"]]) == {"a": {"n": 1}, "b": {"n": None}}


def test_inputs_and_reference_are_logged_and_kept_apart(project):
    project.write("a.csv", "id,Question,Answer\n1,Capital?,Oslo\n")
    project.suite("""
    from potato_xdist import cases

    def judge(inputs, reference):
        return {"score": 1, "comment": f"{inputs} {reference}"}

    @cases("a.csv", inputs="question", reference="answer")
    def test_both(potato_eval, case):
        potato_eval.evaluate(judge)

    @cases("a.csv", reference=["answer"])
    def test_rest(potato_eval, case):
        potato_eval.evaluate(judge)

    @cases("a.csv", reference="answer")
    def test_own(potato_eval, case):
        potato_eval.log_reference_outputs(case["answer"])
        potato_eval.evaluate(judge)
    """)
    project.pytest("--potato-experiment=d").expect(0)
    both, rest, own = (json.dumps(project.results()[f"test_{name}[1]"]) for name in ("both", "rest", "own"))
    assert "Capital? Oslo" in both
    assert "{'id': '1', 'Question': 'Capital?'} {'Answer': 'Oslo'}" in rest
    assert "{'id': '1', 'Question': 'Capital?'} Oslo" in own
    with pytest.raises(UsageError, match="no column 'gold'"):
        load("a.csv", project.path, "id", (), reference="gold")
