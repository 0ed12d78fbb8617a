import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from PIL import Image

import spreadlab
from spreadlab.commands import evaluate
from spreadlab.data import load_mnist
from spreadlab.data.images import fixed_subset, to_pixels
from spreadlab.errors import InputError
from spreadlab.metrics.dino import DinoFeatures, DinoUnavailable
from spreadlab.runs.train import train

FID = ["fid.enabled=true", "fid.samples=20", "fid.references=30"]


@pytest.fixture(scope="module")
def small_dino(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    folder = tmp_path_factory.mktemp("models") / "small-dino"
    Dinov2Model(Dinov2Config(**sizes, initializer_range=0.2)).save_pretrained(folder)
    return folder


def test_features_are_the_class_token_of_pillows_bicubic_resize(small_dino):
    from torchvision import transforms
    from transformers import AutoModel

    coarse = np.random.RandomState(0).randint(40, 216, size=(3, 9, 7, 3)).astype(np.uint8)
    prepare = transforms.Compose(
        [
            transforms.Resize((42, 42), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    batch = torch.stack([prepare(Image.fromarray(image)) for image in coarse])
    expected = AutoModel.from_pretrained(small_dino)(batch).last_hidden_state[:, 0].detach()
    assert expected.std(dim=0).mean() > 0.1
    np.testing.assert_allclose(DinoFeatures(small_dino, 42)(coarse), expected, atol=0.02)


def test_a_run_records_the_distance_that_evaluate_gives(
    tiny, small_dino, row_sums_for_inception, capsys
):
    run = train(tiny("mnist_gaussian", *FID, f"dino.model={small_dino}", "dino.size=28"))
    network, digits = DinoFeatures(small_dino, 28), load_mnist("", bundled_sample=True).splits
    real = network(fixed_subset(digits["test"], 30))
    for name, pixels in {
        "dino": to_pixels(spreadlab.load(run.folder).sample(20)),
        "dino_floor": fixed_subset(digits["train"], 20),
    }.items():
        moments = [m for f in (network(pixels), real) for m in (f.mean(0), np.cov(f.T))]
        expected = spreadlab.frechet_distance(*moments)
        assert run.record["metrics"][name] == pytest.approx(expected, rel=1e-3)
    protocol = run.record["provenance"]["dino"]
    assert (protocol["model"], protocol["size"], protocol["samples"]) == ("small-dino", 28, 20)
    capsys.readouterr()
    evaluate.main([str(run.folder)])
    assert json.loads(capsys.readouterr().out)["dino"] == run.record["metrics"]["dino"]


def test_a_run_that_cannot_get_the_model_still_has_fid(tiny, row_sums_for_inception, caplog):
    record = train(tiny("mnist_gaussian", *FID, "dino.model=nobody/no-such-model")).record
    assert ("fid" in record["metrics"], "dino" in record["metrics"]) == (True, False)
    assert record["provenance"]["dino"] is None
    assert "no DINO distance: nobody/no-such-model could not be loaded" in caplog.text


def test_other_weights_and_sizes_are_refused(small_dino, tmp_path):
    from safetensors.torch import save_file

    with pytest.raises(InputError, match="multiple of 14"):
        DinoFeatures(small_dino, 64)
    with pytest.raises(DinoUnavailable):
        DinoFeatures(tmp_path)
    (tmp_path / "config.json").write_bytes((small_dino / "config.json").read_bytes())
    save_file({"other": torch.ones(1)}, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="not a plain DINOv2 model"):
        DinoFeatures(tmp_path)


@pytest.fixture
def hub(small_dino, tmp_path, monkeypatch):
    """A stand-in for the hub on this machine. It serves `small_dino`, or never answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = small_dino / self.path.rpartition("/")[2]
            server.requests.append(self.path)
            if server.silent:
                return finished.wait()
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            headers = {"ETag": path.stem, "X-Repo-Commit": 40 * "a", "Content-Length": len(content)}
            for header in (
                headers | ({} if content else {"X-Error-Code": "EntryNotFound"})
            ).items():
                self.send_header(*header)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    server, finished = ThreadingHTTPServer(("127.0.0.1", 0), Handler), threading.Event()
    server.requests, server.silent = [], False
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_CACHE": str(tmp_path / "hub"),
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    finished.set()
    server.shutdown()
    server.server_close()


def test_a_hub_that_does_not_answer_is_asked_once(hub, monkeypatch):
    hub.silent = True
    monkeypatch.setattr("spreadlab.metrics.dino.HUB_TIMEOUT", 0.5)
    with pytest.raises(DinoUnavailable, match="Run spreadlab-prepare"):
        DinoFeatures("somebody/model")
    assert len(hub.requests) == 1


def test_a_model_is_downloaded_once_and_then_needs_no_hub(hub, small_dino):
    expected = DinoFeatures(small_dino).sha256
    assert DinoFeatures("somebody/model").sha256 == expected
    hub.requests.clear()
    assert DinoFeatures("somebody/model").sha256 == expected
    assert hub.requests == []
