"""`weft prepare` on tables and text."""

import bz2
import gzip
import json
import lzma
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from prepared import WORDS, arrays_of, library, load, record_of, refusal, write_tokenizer

import weft

pa = library("pyarrow")
pq = library("pyarrow.parquet")
library("tokenizers")

ARRAYS = {"x": "f*", "label": "kind"}
CLEAN = "f2,f10,kind\n0.5,1234.5,dog\n-2,1.125,cat\n3,1000,dog\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [
    {"f2": 0.5, "f10": "1234.5", "kind": "dog", "other": 1},
    {"kind": "cat", "f10": 1.125, "f2": -2, "other": {"a": []}},
    {"F2": 3, "f10": 1000, "kind": " Dog"},
]
FORMS = {
    "clean.csv": CLEAN.encode(),
    "it's [a] *.CSV": CLEAN.replace("\n", "\r").encode(),
    "excel.csv": SEMICOLONS.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "grouped.csv": SEMICOLONS.replace("1234", "1.234").replace("1000", "1.000").encode(),
    "quoted.csv": CLEAN.replace("1234.5", '"1,234.5"').replace("1000", '"1,000"').encode(),
    "title.csv": f'Fruit;;\n"made\nby";me\n\n{SEMICOLONS};;\n\n \n'.encode("utf-8-sig"),
    "typed.csv": b",F2 , F10, Kind,\n0, .5 ,1234.5,Dog.,\n\n1,-2,1.125,CAT ,\n2,+3,1e3,dog,",
    "t.tsv.gz": gzip.compress(CLEAN.replace(",", "\t").encode()),
    "array.json": json.dumps(RECORDS, indent=1).encode(),
    "t.csv.bz2": bz2.compress(CLEAN.encode()),
    "t.jsonl.xz": lzma.compress("\n\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig")),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_as_people_save_it(name):
    Path(name).write_bytes(FORMS[name])
    flags = {"encoding": "utf-16"} if name == "unicode.txt" else {}
    if flags:
        assert "--encoding" in refusal(name, array=ARRAYS)
    found = arrays_of(name, array=ARRAYS, **flags)
    assert (found["x"].dtype, found["label"].dtype) == (np.float32, np.int64)
    assert found["x"].tolist() == [[0.5, 1234.5], [-2, 1.125], [3, 1000]]
    assert found["label"].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "message", "flags", "x"),
    [
        ("f;kind\n1,234;a\n", '"1,234", whose comma may mark', {"decimal": "comma"}, [1.234]),
        ("f;kind\n1.234;a\n", '"1.234", whose point may mark', {"decimal": "comma"}, [1234]),
        ('f,kind\n"1,234",a\n', "--decimal point", {"decimal": "point"}, [1234]),
        ("f,kind\n$5,a\n$4,a\n", "no plain number", {"classes": "f"}, [1, 0]),
        ("f,kind\n10,a\nn/a,a\n", 'row 3, column "f" holds "n/a"', {"classes": "f"}, [0, 1]),
        ("f,g,kind\n1,x,é\n", "--encoding", {"encoding": "cp1252"}, [1]),
        ('f\tkind\n1\t"a\n2\t"b" c\n', "row 2 has a quote", {"no_quotes": True}, [1, 2]),
        ('f,kind,g\n1,a,"5 in\n2,b,c\n', "row 2 has a quote", {"no_quotes": True}, [1, 2]),
        ("f1,f2,kind\n9,b,a\n1,a,a\n", "need numbers", {"classes": "f*"}, [[1, 1], [0, 0]]),
        (f"f,kind\n{2**64},a\n", "would round", {"float64": True}, [2.0**64]),
        (f"f1,f2,kind\n{2**53 + 1},0.5,a\n", "would round", None, None),
        ("f;kind\n1,5;a\n2.5;a\n", "with a decimal comma, but", None, None),
        ("T\n\nf,kind\n1,a\n \n\n,a\n", 'row 7, column "f" is empty', None, None),
        ("f,kind\n1,a\n2,a\n3\n", "row 4 has 1 cells", None, None),
        ("f,kind\n1,a,\n2,a,\n", "as many cells as the rows below", None, None),
        ("f,kind\n1,a\n-inf,a\n", "no finite number", None, None),
        ("f,f,kind\n1,2,a\n", '2 columns "f"', None, None),
        ("f,kinds\n1,a\n", 'did you mean "kinds"', None, None),
        ("f,kind\n1,a\n2,A\n", '"a" and "A" may be', {"exact_classes": True}, [1, 2]),
        ("f,kind\n1,dQw4\n2,dqW4\n", "one class or two", None, None),
        ("f,kind\n", "no rows", None, None),
        ("f,kind", "no rows", None, None),
    ],
)
def test_a_doubt_is_named_and_its_flag_settles_it(text, message, flags, x):
    Path("t.csv").write_text(text, "cp1252")
    assert message in refusal("t.csv", array=ARRAYS)
    assert not Path("d").exists()
    if flags:
        np.testing.assert_allclose(arrays_of("t.csv", array=ARRAYS, **flags)["x"], x, rtol=1e-7)


def test_a_late_row_is_judged_like_an_early_one(monkeypatch):
    monkeypatch.setattr("weft.preparing.tables.delimited.BLOCK_BYTES", 0)
    monkeypatch.setattr("weft.preparing.tables.json_lines._BATCH_CHARACTERS", 100)
    start = "f;g;kind\n" + "1;1.000;b\n \n" * 500
    Path("t.csv").write_text(f"{start}0,5;2,5;a\n")
    found = arrays_of("t.csv", array={"x": "f,g", "label": "kind"})
    assert found["x"].tolist() == [[1, 1000]] * 500 + [[0.5, 2.5]]
    assert found["label"].tolist() == [1] * 500 + [0]
    for last, message in {"?;1;a": '"f" holds "?"', "1;1;7": '"kind" holds "7"'}.items():
        Path("t.csv").write_text(start + last)
        assert f"row 1002, column {message}" in refusal("t.csv", array=ARRAYS, overwrite=True)
    for last, message in {
        '{"f": null, "kind": "a"}': ', column "f" is empty',
        '{"f": [1], "kind": "a"}': ', column "f"',
        '{"kind": "a"}': ' has no column "f"',
        '{"f": 1, "f2": 1, "kind": "a"}': ' has a column "f2"',
        '{"f": 1, "kind"': " holds",
    }.items():
        Path("t.jsonl").write_text('{"f": 1, "kind": "a"}\n' * 50 + last)
        assert f"line 51{message}" in refusal("t.jsonl", array=ARRAYS, overwrite=True)


def test_columns_and_their_types():
    ids = [2**63 - 1, -(2**53) - 1]
    Path("t.csv").write_text(
        f'id,"a,b",time,ok,Y,y\n{ids[0]},1,1700000000.5,True,10,a\n{ids[1]}.0,2,1,TRUE,9,A\n'
    )
    found = arrays_of("t.csv", array={"id": "id", "x": "a,b", "t": "time,ok", "label": "Y"})
    assert {name: array.tolist() for name, array in found.items()} == {
        "id": ids,
        "x": [1, 2],
        "t": [[1700000000.5, 1], [1, 1]],
        "label": [10, 9],
    }
    found = arrays_of("t.csv", array={"a": "Y", "b": "y"}, classes="Y", exact_classes=True)
    assert (found["a"].tolist(), found["b"].tolist()) == ([1, 0], [1, 0])

    Path("t.csv").write_text("Unnamed: 0,a,b,y\n0,1,2,3\n")
    assert arrays_of("t.csv", array={"x": "*", "target": "y"})["x"].tolist() == [[1, 2]]

    Path("t.csv").write_text("y\n+1\n-1\n1.0\n")
    assert arrays_of("t.csv", array="label=y", classes="y")["label"].tolist() == [1, 0, 1]

    Path("t.csv").write_text("1,2,3\n4,5,6\n")
    for columns in "x=*", "x=1,2":
        assert "--header-row 0" in refusal("t.csv", array=columns, overwrite=True)
    found = arrays_of("t.csv", array={"x": "*", "label": "2"}, header_row=0)
    assert (found["x"].tolist(), found["label"].tolist()) == ([[1, 3], [4, 6]], [2, 5])


def test_several_files_lists_and_like():
    columns = {
        "bag": [[7, 2**60], []],
        "grid": [[[1.5], [2]], [[3], [4]]],
        "price": [Decimal("1.250"), Decimal("2.000")],
        "kind": pa.array(["dog", "cat"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), "part2.parquet")
    last = {"KIND": "emu", "price": 3, "grid": [[5], [6]], "bag": [8]}
    Path("part10.jsonl").write_text(json.dumps(last))
    arrays = {"ids": "bag", "grid": "grid", "x": "price,grid", "label": "kind"}
    found = load(weft.prepare("part*", array=arrays, out="train"))
    assert {name: array.tolist() for name, array in found.items()} == {
        "ids": [7, 2**60, 8],
        "ids.offsets": [0, 2, 2, 3],
        "grid": [[[1.5], [2]], [[3], [4]], [[5], [6]]],
        "x": [[1.25, 1.5, 2], [2, 3, 4], [3, 5, 6]],
        "label": [1, 0, 2],
    }
    found = arrays_of("part10.jsonl", like="train")
    assert (found["label"].tolist(), found["ids.offsets"].tolist()) == ([2], [0, 1])
    for change, message in [
        ({"KIND": "elk"}, '"elk", which is no class of train'),
        ({"price": "low"}, "has numbers there"),
        ({"grid": [[5]]}, "but train has [2, 1]"),
        ({"bag": [1, None]}, 'line 1, column "bag" is empty'),
    ]:
        Path("t.jsonl").write_text(json.dumps(last | change))
        assert message in refusal("t.jsonl", like="train", overwrite=True)
    del last["KIND"]
    Path("t.jsonl").write_text(json.dumps(last))
    assert "label" not in arrays_of("t.jsonl", like="train")


def test_parquet_cells_that_no_array_takes():
    pq.write_table(pa.table({"t": pa.array([1], pa.timestamp("ns")), "y": [np.nan]}), "t.parquet")
    assert 'column "t" has the type timestamp' in refusal("t.parquet", array="x=t")
    assert 'column "y" is empty' in refusal("t.parquet", array="label=y", classes="y")


def test_a_share_is_held_out_by_the_seed_alone(monkeypatch):
    monkeypatch.setattr("weft.preparing.arrays.Split.BLOCK", 16)
    rows = [json.dumps({"i": i, "bag": [i] * (i % 3)}) for i in range(100)]
    Path("t.jsonl").write_text("\n".join(rows))

    def held_out(seed):
        arrays_of("t.jsonl", array=["i=i", "bag=bag"], val_share=0.25, seed=seed)
        parts = load("d"), load("d/validation")
        assert sorted([*parts[0]["i"], *parts[1]["i"]]) == list(range(100))
        for part in parts:
            assert part["bag"].tolist() == np.repeat(part["i"], part["i"] % 3).tolist()
            assert part["bag.offsets"].tolist() == [0, *np.cumsum(part["i"] % 3)]
        return parts[1]["i"].tolist()

    first = held_out(1)
    monkeypatch.setattr("weft.preparing.tables.json_lines._BATCH_CHARACTERS", 100)
    assert len(first) == 25
    assert held_out(1) == first != held_out(2)


def test_a_text_is_one_long_array_however_it_is_cut(monkeypatch):
    monkeypatch.setattr("weft.preparing.text.PIECE", 1000)
    write_tokenizer()
    ids = np.random.default_rng(0).integers(4, 8, 4999).tolist()
    Path("a.txt.gz").write_bytes(gzip.compress(" ".join(WORDS[i] for i in ids).encode("utf-8-sig")))
    flags = {"tokenizer": ".", "end_token": "[SEP]"}
    found = arrays_of(["a.txt.gz"] * 2, val_share=0.1, **flags)["input_ids"]
    assert found.tolist() == [*ids, 2, *ids[:4000]]
    assert load("d/validation")["input_ids"].tolist() == [*ids[4000:], 2]
    Path("t.jsonl").write_text('{"text": "a cat"}\n{"text": "dog"}')
    found = arrays_of("t.jsonl", array="input_ids=text", **flags)
    assert found["input_ids"].tolist() == [4, 5, 2, 6, 2]
    assert "no token" in refusal("a.txt.gz", tokenizer=".", end_token="<s>", overwrite=True)
    assert "cannot load" in refusal("a.txt.gz", tokenizer="t.jsonl", overwrite=True)


def test_a_column_of_texts_is_padded():
    write_tokenizer()
    Path("t.csv").write_text('text,more,kind\n"a cat\nsat",dog,y\ndog,a,n\n')
    arrays = {"input_ids": "text", "label": "kind"}
    found = load(weft.prepare("t.csv", array=arrays, tokenizer="tokenizer.json", out="train"))
    assert found["input_ids"].tolist() == [[1, 4, 5, 7, 2], [1, 6, 2, 3, 3]]
    assert found["attention_mask"].tolist() == [[1] * 5, [1, 1, 1, 0, 0]]
    found = arrays_of("t.csv", array="input_ids=text,more", tokenizer=".", length=6)
    assert found["input_ids"].tolist() == [[1, 4, 5, 2, 6, 2], [1, 6, 2, 4, 2, 3]]
    assert found["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0]]

    Path("tokenizer.json").unlink()
    Path("t.csv").write_text("kind,text\ny,dog dog dog dog\n")
    found = arrays_of("t.csv", like="train")
    assert (found["input_ids"].tolist(), found["label"].tolist()) == ([[1, 6, 6, 6, 2]], [1])
    assert record_of()["options"] == {"length": 5}
