import csv
import io
import json

import pytest
from properties import HealthCheck, assume, given, settings, st

from potato_xdist.datasets import load
from potato_xdist.errors import UsageError

ROWS = [
    {"id": "007", "question": 'Größe, "groß"; oder\tklein?', "answer": "1,5"},
    {"id": "b", "question": "two\nlines\u2028", "answer": ""},
]


def table(rows, separator, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "title", ["", "\n\n", "Eval cases\n", "Cases, March\n\n", "Cases{0}{0}\n{0}{0}\n", "sep={0}\n"]
)
def test_a_table_reads_the_same_however_it_was_saved(read, separator, ending, title):
    rows = [[" ID", "Question ", "ANSWER", ""], [*ROWS[0].values(), ""], [], ["", "", ""], [*ROWS[1].values()]]
    text = "\ufeff" + (title.format(separator) + table(rows, separator)).replace("\n", ending)
    dataset = read("cases.CSV", text)
    assert list(dataset.rows[0]) == ["ID", "Question", "ANSWER"]
    assert ([row.content() for row in dataset.rows], dataset.ids) == (ROWS, ["007", "b"])
    assert dataset.version == load(ROWS, None, "id", ()).version
    assert (dataset.rows[0][" Answer"], dataset.rows[0].get("ID"), "QUESTION" in dataset.rows[0]) == (
        "1,5",
        "007",
        True,
    )


cell = st.text(st.sampled_from('ab1é ,;\t|"\n'), max_size=6)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(cell.map("x{}".format), cell), min_size=1), st.sampled_from(",;\t"), st.booleans())
def test_any_cells_come_back_unchanged(read, rows, separator, quote_all):
    text = table([("q", "a"), *rows], separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    lines = [line for line in text.split("\n") if line.strip()]
    is_also_unquoted = separator == "\t" and len(lines) > len(rows) + 1 and {line.count("\t") for line in lines} == {1}
    assume(not is_also_unquoted)  # the next test
    dataset = read("cases.csv", text)
    assert ([(row["q"], row["a"]) for row in dataset.rows], dataset.notes) == (rows, [])


def test_a_tsv_whose_every_line_is_a_whole_row_is_read_so_and_says_so(read):
    dataset = read("cases.tsv", table([("q", "a"), ("x", "1\ny\t2")], "\t"))
    assert dataset.rows == [{"q": "x", "a": '"1'}, {"q": "y", "a": '2"'}]
    assert "quotes were read as text" in dataset.notes[0]


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("a.csv", "q;a\nx;0,5\ny;1,5\n", [{"q": "x", "a": "0,5"}, {"q": "y", "a": "1,5"}]),
        ("a.csv", 'q\nplain\n"a, b"\nc; d\n', [{"q": "plain"}, {"q": "a, b"}, {"q": "c; d"}]),
        ("a.csv", "q\nplain\nSo, why\nlast\n", [{"q": "plain"}, {"q": "So, why"}, {"q": "last"}]),
        ("a.csv", "My cases\n\nq\nx y\n", [{"q": "x y"}]),
        ("a.csv", 'q, a\nx, "y, z"\n', [{"q": "x", "a": "y, z"}]),
        ("a.csv", 'q\n"a, b"\n"c, ""d"" " \n', [{"q": "a, b"}, {"q": 'c, "d" '}]),
        ("a.csv", 'q;a\n"x;" ;"y"  \n', [{"q": "x;", "a": "y"}]),
        ("a.json", '{"q": 1}\n\n{"q": 2}\n', [{"q": 1}, {"q": 2}]),
        ("a.tsv", 'q\ta\n"x\t1\ny\t2\nz"\t3\n', [{"q": '"x', "a": "1"}, {"q": "y", "a": "2"}, {"q": 'z"', "a": "3"}]),
        ("a.tsv", 'q\ta\n"x\ty"\n', [{"q": '"x', "a": 'y"'}]),
        ("a.tsv", 'q\ta\n"x\ny"\t1\n', [{"q": "x\ny", "a": "1"}]),
        ("a.yml", "q: x\n---\nq: y\n---\n", [{"q": "x"}, {"q": "y"}]),
        ("a.yaml", "base: &b {n: 1, q: x}\ntests:\n- <<: *b\n  q: y", [{"n": 1, "q": "y"}]),
        ("a.csv", ",q\n0,x\n", [{"#": "0", "q": "x"}]),
        ("a.csv", "q,,a\nx,,y\n", [{"q": "x", "a": "y"}]),
        ("a.tsv", 'q\ta\n"Hi" he said\t5"\n', [{"q": '"Hi" he said', "a": '5"'}]),
        pytest.param("a.csv", f"q,a\n{'x' * 1_000_000},y", [{"q": "x" * 1_000_000, "a": "y"}], id="1 MB"),
        ("a.jsonl", "\ufeff\r\n" + "\r\n \r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS), ROWS),
        ("a.jsonl", '{"n": 100000000000000000001, "s": "\\udc00"}', [{"n": 10**20 + 1, "s": "\udc00"}]),
        ("a.json", "\ufeff" + json.dumps(ROWS, indent=2), ROWS),
        ("a.json", json.dumps({"name": "set", "labels": ["x"], "cases": ROWS}), ROWS),
    ],
)
def test_ordinary_files_are_read(read, name, text, rows):
    assert read(name, text).rows == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", "id,q\n", "no rows"),
        ("a.csv", "My cases\nq\nx y\n", "header is on line 1 or 2"),
        ("a.csv", ",,\n", "no rows"),
        ("a.csv", "id,q\n1,x\n\n1,y\n", "line 4 repeats the id '1' of line 2"),
        ("a.csv", "id,q\n1,x\n,y\n", "line 3 has no 'id'"),
        ("a.csv", "id,Q,q \n1,x,y\n", "line 1 repeats the header 'q'"),
        ("a.csv", "id,q\n1,x\nid,q\n", "line 3 repeats the header"),
        ("a.csv", 'id,q\n1,"a\nb"\n2,x,y\n', "line 4 has 3 cells"),
        ("a.csv", "id,q,a\n1,x\n", "line 2 has 2 cells"),
        ("a.csv", "id,q\n1,x,y\n2,x,y\n", "line 2 has 3 cells"),
        ("a.csv", "id,,a\n1,x,y\n", "no header for column 2"),
        ("a.csv", 'id,q\n1,"open\n2,x\n', "line 2 has a broken quote"),
        ("a.csv", "id,q\n1,é\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.csv", "id,q\n1,x\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("a.csv", "id,q\n1,x\n".encode("utf-16-le"), "line 1 is not UTF-8"),
        ("a.jsonl", '{"q": 1}\n{"q": \n', "line 2, column 7 is not valid JSON"),
        ("a.jsonl", '{"q": 1}\n[1]\n', "line 2 is not a JSON object"),
        ("a.jsonl", '{"q": 1, "q": 2}', "repeats the key 'q'"),
        pytest.param("a.jsonl", '{"q":' + "[" * 101 + "]" * 101 + "}", "nested over 100", id="deep"),
        pytest.param("a.json", "[" * 100_000, "nested over 100", id="very deep"),
        ("a.json", '{"q": 1}\n{"q": ', "line 2, column 7 is not valid JSON"),
        ("a.json", '{"train": [{}], "test": [{}]}', "which list"),
        ("a.xls", "x", ".csv .tsv .xlsx"),
        ("a.xlsx", "x", "can't read it as a workbook"),
        ("a.csv.gz", "q\nx", "can't unpack"),
        ("a.csv", "id,q\n1,x\n1,y\n", "id=None"),
        ("a.yaml", "- q: 1\n  q: 2", "line 2 repeats the key 'q'"),
        ("a.yaml", "- q: a: b", "line 1, column 7 is not plain YAML"),
        ("a.yaml", "- q: !!python/name:os.getcwd", "not plain YAML"),
        ("a.yaml", "# nothing yet", "no rows"),
        ("a.yaml", "name: x\ncases: []", "'cases' holds no list of cases"),
        ("a.yaml", "- &a {q: *a}", "nested over 100"),
        pytest.param("a.yaml", "- " * 100_000, "nested over 100", id="deep YAML"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_line(read, name, content, message):
    with pytest.raises(UsageError) as caught:
        read(name, content)
    assert str(caught.value).startswith(name)
    assert message in str(caught.value)


def test_a_missing_column_lists_the_ones_that_exist(read):
    for options in ({"id": "key"}, {"tags": ["key"]}):
        with pytest.raises(UsageError, match=r"no column 'key'\. The columns are: a, q"):
            read("a.csv", "q,a\nx,y", **options)
    with pytest.raises(KeyError, match="The columns are: q, a"):
        read("a.csv", "q,a\nx,y").rows[0]["key"]


def test_ids_are_readable_unique_and_unmoved_by_an_insertion():
    rows = [{"q": "Où est la gare? Vite!"}, {"q": "東京"}, {"q": "東京"}, {"q": object()}]
    ids = load(rows, None, "id", ()).ids
    assert (ids[0][:-10], ids[2]) == ("ou_est_la_gare-", f"{ids[1]}-2")
    assert load([{"q": "new"}, *rows], None, "id", ()).ids[1:] == ids
    given = load([{"ID": "a b"}, {"ID": "a_b"}, {"ID": "c (d)"}, {"ID": 0}], None, "id", ()).ids
    assert (given[0][:4], given[1:]) == ("a_b-", ["a_b", "c_d_", "0"])


def test_a_tag_in_two_spellings_is_one_tag(read):
    dataset = read("a.csv", "q,topic\nx,math\ny,Math\nz, math", tags=["topic"])
    assert [row.tags for row in dataset.rows] == [["math"]] * 3
    assert dataset.notes == ["a.csv: the tag 'Math' was read as 'math'"]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.csv", ["BAD one", "BAD two", "Be brief; say hi", "Be kind; say bye"]),
        ("a.csv", ["say a|b", "ls | wc", "foo; bar"]),
        ("a.tsv", ["Hello, world", "Hi, there"]),
    ],
)
def test_rows_of_one_column_are_not_taken_for_a_title(read, name, lines):
    assert read(name, "\n".join(["prompt", *lines])).rows == [{"prompt": line} for line in lines]


def test_a_title_or_a_comment_is_still_passed_over(read):
    for title in ("Questions\n", "questions\n\n", "# exported 2024, by me\n"):
        assert read("a.csv", f"{title}q,a\nx,1\ny,2").rows == [{"q": "x", "a": "1"}, {"q": "y", "a": "2"}]
    assert len(read("a.csv", "frase\nuno dos\ntres; cuatro\ncinco; seis\nsiete; ocho").rows) == 4


def test_a_conversation_is_one_case(read):
    assert read("a.json", '{"id": "1", "turns": [{"q": "a"}, {"q": "b"}]}').ids == ["1"]
