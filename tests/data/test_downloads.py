import gzip
import hashlib
import struct
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from torchvision.datasets import FashionMNIST as Source

from qtorch.data import SymbolSequences
from qtorch.data.downloads import fetch
from qtorch.data.images import read_fashion_mnist
from tests.experiments import train


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A local server over the folder tmp_path / "served"."""
    (tmp_path / "served").mkdir()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("QTORCH_DATA", str(tmp_path / "data"))
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr(Source, "mirrors", [url])
    yield url
    server.shutdown()
    server.server_close()


def test_altered_download_is_not_kept(publisher, tmp_path):
    (tmp_path / "served" / "a").write_text("altered")
    with pytest.raises(FileNotFoundError, match="checksum is wrong"):
        fetch(publisher + "a", tmp_path / "data" / "a", "md5:" + "0" * 32)
    assert not list((tmp_path / "data").iterdir())


def test_missing_download_says_which_file_goes_where(publisher, tmp_path):
    with pytest.raises(SystemExit, match=r"Put that file at .*data/FashionMNIST/raw/train-images"):
        train(tmp_path / "run", "experiment=hybrid_fashion")


def test_fashion_downloads_trains_and_is_validated(publisher, tmp_path, monkeypatch):
    resources = []
    for name, _ in Source.resources:
        labels = np.arange(60_000 if "train" in name else 10_000).astype(np.int64) % 10
        array = (
            labels
            if "labels" in name
            else np.broadcast_to(labels[:, None, None], (len(labels), 28, 28))
        )
        header = struct.pack(f">{1 + array.ndim}i", 0x800 + array.ndim, *array.shape)
        packed = gzip.compress(header + array.astype(np.uint8).tobytes(), 1)
        (tmp_path / "served" / name).write_bytes(packed)
        resources.append((name, hashlib.md5(packed).hexdigest()))
    monkeypatch.setattr(Source, "resources", resources)
    metrics = train(tmp_path / "run", "experiment=hybrid_fashion", "trainer.fast_dev_run=true")
    assert 0 < metrics["test/nll"] < 5
    images = tmp_path / "data" / "FashionMNIST" / "raw" / "t10k-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:-784])
    with pytest.raises(ValueError, match="damaged"):
        read_fashion_mnist(train=False)


def test_missing_rdata_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("QTORCH_DATA", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rdata", None)
    with pytest.raises(ImportError, match=r"\[experiments\]"):
        SymbolSequences("biofam").setup()
