import tarfile
import zipfile
from unittest import mock

import pandas as pd
import pytest
import rdata
import torch

from qtorch.data import downloads
from qtorch.data.sequences.pairs import SentencePairs, parse_pairs
from qtorch.data.sequences.paulis import PauliRecords
from qtorch.data.sequences.symbols import SymbolSequences

CLEAN = 'Hola.\tHello.\n¿Qué "es"?\tWhat\'s that?\n'
PAIRS = [
    (("hola", "."), ("hello", ".")),
    (("¿", "qué", '"', "es", '"', "?"), ("what's", "that", "?")),
]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN * 2,
        CLEAN.replace("\n", "\r\n\t\r\n"),
        CLEAN.replace("\n", "\tCC-BY 2.0\n"),
        CLEAN.replace("é", "e\u0301").replace("'", "\u2019"),
        CLEAN.replace('¿Qué "es"?', '"¿Qué ""es""?"'),
        CLEAN.replace('¿Qué "es"?', '"¿Qué\t""es""\n?"'),
        CLEAN.replace("\t", "\t\t"),
        "My sentences\t\n\n" + CLEAN,
    ],
)
def test_pairs_as_people_save_them(text):
    assert parse_pairs(text, "pairs.tsv") == PAIRS


def test_quotes_around_part_of_a_cell_are_text():
    assert parse_pairs('"A," b\t"c\nd\te', "") == [(tuple('"a,"b'), tuple('"c')), (("d",), ("e",))]


def test_bad_pairs(tmp_path):
    for content, message in {
        CLEAN.replace("\t", ";").encode(): "separate them by a tab",
        (CLEAN + "Sí. Yes.\n").encode(): "line 3",
        b"1\tHola.\tHello.\n2\tVale.\tFine.": "column 1 holds numbers",
        CLEAN.encode("utf-16"): "not UTF-8",
        CLEAN.encode(): "2 rows cannot be split",
    }.items():
        (path := tmp_path / "pairs.tsv").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            SentencePairs(str(path)).setup()


def test_tatoeba_is_split_by_spanish_sentence(tmp_path):
    with zipfile.ZipFile(tmp_path / "pairs.zip", "w") as archive:
        archive.writestr("spa-eng/spa.txt", "".join(f"en{n}\tes{n // 3}\n" for n in range(60)))
    with mock.patch.object(downloads, "fetch", return_value=tmp_path / "pairs.zip"):
        (data := SentencePairs()).setup()
    assert [len(split[0]) for split in data.splits.values()] == [48, 6, 6]
    assert [len(own) for own in data.test_references.values()] == [3, 3]
    assert not {word for (word,) in data.test_references} & set(data.vocabularies[0].words)
    assert data.vocabularies[0].words[-1].startswith("es")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("spect", [0, 1] * 11 + [0]), ("promoters", [3, 0, 2] * 19), ("biofam", [7, 1] * 8)],
)
def test_symbols_come_out_of_the_publishers_archives(tmp_path, monkeypatch, name, expected):
    path = tmp_path / "archive"
    if name == "biofam":
        frame = pd.DataFrame(
            [[1.0, *expected]] * 8, columns=["sex", *(f"a{n}" for n in range(15, 31))]
        )
        rdata.write_rda(tmp_path / "biofam.RData", {"biofam": frame})
        with tarfile.open(path, "w:gz") as archive:
            archive.add(tmp_path / "biofam.RData", "TraMineR/data/biofam.RData")
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("promoters.data", f"+,S10,\t\t{'tag' * 19}\n" * 8)
            for part in ("train", "test"):
                archive.writestr(f"SPECT.{part}", "\r\n".join(["0,1," * 11 + "0"] * 4))
    monkeypatch.setenv("QTORCH_DATA", str(tmp_path))
    (tmp_path / name).mkdir()
    with mock.patch.object(downloads, "fetch", return_value=path):
        (data := SymbolSequences(name)).setup()
    assert torch.cat([split[0] for split in data.splits.values()]).tolist() == [expected] * 8


def test_only_training_records_are_focused():
    (data := PauliRecords(3, length=40, n_train=20, n_test=20, focus=0.5)).setup()
    narrow = {name: [len(row.unique()) <= 7 for row in s[0]] for name, s in data.splits.items()}
    assert [sum(own) for own in narrow.values()] == [10, 0, 0]
    assert not data.splits["val"][0].equal(data.splits["test"][0])
