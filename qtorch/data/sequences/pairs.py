"""Sentence pairs for translation: Tatoeba's Spanish and English, or a tab-separated file."""

import functools
import hashlib
import json
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qtorch.data import downloads
from qtorch.data.splits import Splits, Tensors, split_rows

URL = "https://storage.googleapis.com/download.tensorflow.org/data/spa-eng.zip"
PAD, END, UNKNOWN = range(3)
RESERVED = ("<pad>", "<end>", "<unk>")
STATE_FORMAT = 1
MAX_TOKENS = 512  # all rows are padded to the longest
Words = tuple[str, ...]
Pair = tuple[Words, Words]
_BREAKS = re.compile("""([.,;:!?¡¿"“”„«»()。、，！？])""")  # noqa: RUF001
_IDENTIFIER = re.compile(r"(?=.*[0-9])[!-~]+")  # such as 17, 17.0 or train_017
# Spreadsheets quote whole cells. In other files a quote is text, which the csv module would eat.
_CELL = re.compile(r'(?: *"((?:[^"]|"")++)" *|([^\t\n]*))(\t|\r?\n|\Z)')


def tokenize(sentence: str) -> Words:
    """Words in lower case, and punctuation marks."""
    text = unicodedata.normalize("NFC", sentence).lower().replace("’", "'")  # noqa: RUF001
    return tuple(_BREAKS.sub(r" \1 ", text).split())


def _count_words(tokens: Words) -> int:
    return sum(not _BREAKS.fullmatch(token) for token in tokens)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that has any, and the line on which it starts."""
    number, cells = 1, []
    for quoted, bare, end in _CELL.findall(text):
        cells.append(quoted.replace('""', '"') or bare)
        if end != "\t":
            if any(map(str.strip, cells)):
                yield number, [cell.strip() for cell in cells]
            number, cells = number + 1 + "".join(cells).count("\n"), []


def parse_pairs(text: str, name: object) -> list[Pair]:
    """The distinct pairs in the first two columns. Lines before the first pair are a title."""
    rows = list(dropwhile(lambda row: sum(map(bool, row[1])) < 2, _rows(text)))
    if not rows:
        raise ValueError(f"{name} has no line with two sentences; separate them by a tab")
    used = sorted({column for _, cells in rows for column, cell in enumerate(cells) if cell})
    for column in used[:2] if len(used) > 2 else ():
        own = [cells[column] for _, cells in rows if column < len(cells)]
        if 2 * sum(bool(_IDENTIFIER.fullmatch(cell)) for cell in own) > len(rows):
            raise ValueError(
                f"{name}: column {column + 1} holds numbers or codes such as {own[-1]!r}, but the "
                "first two columns are read as the sentences; delete it"
            )
    pairs: dict[Pair, None] = {}
    for number, cells in rows:
        first, second = (
            tokenize(cells[column]) if column < len(cells) else () for column in used[:2]
        )
        if not (first and second):
            raise ValueError(f"{name}, line {number}: expected two sentences and a tab between")
        if max(len(first), len(second)) > MAX_TOKENS:
            raise ValueError(f"{name}, line {number}: over {MAX_TOKENS} words; split it up")
        pairs[first, second] = None
    return list(pairs)


@functools.lru_cache(1)  # every job of a comparison asks for the same
def _tatoeba(path: Path, max_words: int | None) -> list[Pair]:
    with zipfile.ZipFile(path) as archive:
        text = archive.read("spa-eng/spa.txt").decode()
    pairs = [(spanish, english) for english, spanish in parse_pairs(text, path)]
    return [p for p in pairs if max_words is None or max(map(_count_words, p)) <= max_words]


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._numbers = {word: n for n, word in enumerate(words) if n >= len(RESERVED)}

    @classmethod
    def most_common(cls, sentences: Iterable[Words], size: int) -> "Vocabulary":
        counts = Counter(chain.from_iterable(sentences))
        return cls([*RESERVED, *(word for word, _ in counts.most_common(size))])

    def encode(self, sentences: Sequence[Words]) -> Tensor:
        """Padded rows, each closed by END."""
        longest = max(map(len, sentences))
        return torch.tensor(
            [
                [*(self._numbers.get(word, UNKNOWN) for word in s), END]
                + [PAD] * (longest - len(s))
                for s in sentences
            ]
        )

    def decode(self, row: list[int]) -> str:
        return " ".join(self.words[n] for n in row[: [*row, END].index(END)])


class SentencePairs(Splits):
    """Batches of (source, target) tokens. A source sentence belongs to one split only.

    Args:
        path: a UTF-8 file of lines "source<tab>target"; by default Tatoeba, Spanish to English.
        reverse: translate the other way.
        max_words: keep to Tatoeba's pairs with at most so many words a side.
        n_words: how many of each language's most frequent training words are known.
        val_fraction: the share of the data that validates.
        test_fraction: the share of the data that is held out for the test.
        split_seed: picks the split, which does not depend on `seed`.
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
    """

    def __init__(
        self,
        path: str | None = None,
        reverse: bool = False,
        max_words: int | None = None,
        n_words: int = 5000,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        split_seed: int = 0,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, seed)
        self.path, self.reverse, self.max_words, self.n_words = path, reverse, max_words, n_words
        self.fractions, self.split_seed = (val_fraction, test_fraction), split_seed
        self.vocabularies: list[Vocabulary] = []  # source, target
        self.test_references: dict[Words, list[Words]] = {}
        self.digest: str | None = None  # of the source sentences that were split

    def input_files(self) -> list[Path]:
        return [Path(self.path)] if self.path else []

    def _read(self) -> list[Pair]:
        if self.path is None:
            path = downloads.fetch(URL, downloads.data_root() / "spa-eng" / "spa-eng.zip")
            return _tatoeba(path, self.max_words)
        try:
            return parse_pairs(Path(self.path).read_text("utf-8-sig"), self.path)
        except UnicodeError as error:
            raise ValueError(f"{self.path} is not UTF-8 text ({error}); save it as that") from error

    def load(self) -> dict[str, Tensors]:
        translations: dict[Words, list[Words]] = {}
        for pair in self._read():
            source, target = pair[::-1] if self.reverse else pair
            translations.setdefault(source, []).append(target)
        sources = sorted(translations)
        self._keep_digest(hashlib.sha256(json.dumps(sources).encode()).hexdigest())
        splits = split_rows(len(sources), *self.fractions, self.split_seed)
        self.test_references = {sources[n]: translations[sources[n]] for n in splits["test"]}
        sides = {}
        for name, rows in splits.items():
            pairs = [
                (sources[n], target) for n in rows.tolist() for target in translations[sources[n]]
            ]
            sides[name] = list(zip(*pairs, strict=True))
        self.vocabularies = self.vocabularies or [
            Vocabulary.most_common(side, self.n_words) for side in sides["train"]
        ]
        return {
            name: tuple(map(Vocabulary.encode, self.vocabularies, own))
            for name, own in sides.items()
        }

    def _keep_digest(self, digest: str | None) -> None:
        """Other sentences would be split otherwise, so that training pairs end up in the test."""
        if self.digest and digest and self.digest != digest:
            raise self._changed()
        self.digest = self.digest or digest

    def _changed(self) -> ValueError:
        return ValueError(
            f"{self.path or 'the data'} has changed since training, so its split is void; "
            "restore it, or start a new run"
        )

    def facts(self) -> dict[str, Any]:
        self.setup()
        n_source, n_target = (len(vocabulary.words) for vocabulary in self.vocabularies)
        longest = max(side.shape[1] for split in self.splits.values() for side in split)
        return {"n_source": n_source, "n_target": n_target, "max_length": longest}

    def state_dict(self) -> dict[str, Any]:
        words = [own.words for own in self.vocabularies]
        return {"format": STATE_FORMAT, "words": words, "digest": self.digest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["format"] > STATE_FORMAT:
            raise ValueError(f"the vocabularies have format {state_dict['format']}; upgrade qtorch")
        self._keep_digest(state_dict.get("digest"))  # the first release stored none
        if self.splits and state_dict["words"] != [own.words for own in self.vocabularies]:
            raise self._changed()
        self.vocabularies = list(map(Vocabulary, state_dict["words"]))
