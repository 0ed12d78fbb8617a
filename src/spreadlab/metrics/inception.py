"""pytorch-fid's Inception network, rearranged for speed without changing its features."""

import copy
import hashlib
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from spreadlab.errors import InputError
from spreadlab.files import lock_for, user_path
from spreadlab.metrics.features import FeatureNetwork

OFFICIAL_SHA256_PREFIX = "6726825d"
OFFICIAL_FILE = f"pt_inception-2015-12-05-{OFFICIAL_SHA256_PREFIX}.pth"
OFFICIAL_URL = (
    f"https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/{OFFICIAL_FILE}"
)
REMEDY = (
    f"Get {OFFICIAL_URL} and set fid.weights or $SPREADLAB_FID_WEIGHTS to it, "
    "or train without FID: fid.enabled=false."
)
PIPELINE = "8-bit images, bilinear resize to 299x299, pytorch-fid pool3 features in {}"


class InceptionFeatures(FeatureNetwork):
    """Maps images to the 2,048 pooled features on which FID is defined.

    Without `weights`, the official file is downloaded into PyTorch's hub folder. In bfloat16
    the features move by about 2%.
    """

    name = "inception"
    cpu_batch_size = 4

    def __init__(
        self,
        weights: str | Path | None = None,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
    ):
        self.path = find_weights(weights)
        self.device, self.dtype = torch.device(device), dtype
        self.pipeline = PIPELINE.format(str(dtype).removeprefix("torch."))
        self.network = stock_network(self.path)
        _fold_batch_norms(self.network)
        self.network.to(self.device, dtype).to(memory_format=torch.channels_last)
        on_onednn = self.device.type == "cpu" and torch.backends.mkldnn.is_available()
        self._run = _packed(self.network) if on_onednn and dtype == torch.float32 else self.network
        with self.path.open("rb") as file:
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def is_official(self) -> bool:
        return self.sha256.startswith(OFFICIAL_SHA256_PREFIX)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"official_weights": self.is_official}

    def features(self, images: Tensor) -> Tensor:
        laid_out = images.contiguous(memory_format=torch.channels_last)
        return self._run(laid_out.to(self.dtype))[0].flatten(1)


def stock_network(weights: Path) -> nn.Module:
    """Build pytorch-fid's network unchanged, with the weights from a file."""
    # pytorch-fid imports torchvision, which takes seconds.
    from unittest.mock import patch

    from pytorch_fid import inception

    try:
        # pytorch-fid has no argument for the weights: it always calls its downloader.
        with patch.object(inception, "load_state_dict_from_url", return_value=_read(weights)):
            return inception.InceptionV3().eval()
    except (RuntimeError, TypeError) as error:
        raise _wrong_file(weights) from error


def require_weights(given: str | Path | None) -> None:
    """Check that the weights can be found and read, without the seconds that building takes."""
    _read(find_weights(given))


def find_weights(given: str | Path | None) -> Path:
    """Return the file that is `given`, or else the official one, which is downloaded once."""
    if given:
        if not (path := user_path(given)).is_file():
            raise InputError(f"The FID weights {path} do not exist. {REMEDY}")
        return path
    path = Path(torch.hub.get_dir()) / "checkpoints" / OFFICIAL_FILE
    try:
        if not path.exists():
            with lock_for(path):
                torch.hub.download_url_to_file(OFFICIAL_URL, str(path), OFFICIAL_SHA256_PREFIX)
    except (OSError, RuntimeError) as error:
        raise InputError(f"The download of the FID weights failed. {REMEDY}") from error
    return path


def _read(weights: Path) -> Any:
    try:
        return torch.load(weights, map_location="cpu", weights_only=True)
    except (RuntimeError, TypeError, LookupError, EOFError, OSError, pickle.PickleError) as error:
        raise _wrong_file(weights) from error


def _wrong_file(weights: Path) -> InputError:
    return InputError(f"{weights} is not pytorch-fid's Inception weights. {REMEDY}")


def _blocks(network: nn.Module) -> list[Any]:
    """List the modules that are a convolution, a batch norm and a ReLU."""
    from torchvision.models.inception import BasicConv2d

    return [block for block in network.modules() if isinstance(block, BasicConv2d)]


def _fold_batch_norms(network: nn.Module) -> None:
    for block in _blocks(network):
        block.conv = nn.utils.fuse_conv_bn_eval(block.conv, block.bn)
        block.bn = nn.Identity()


def _packed(network: nn.Module) -> nn.Module:
    """Copy a network whose batch norms are folded, replacing each block by a `_PackedBlock`."""
    replacements = {id(block): _PackedBlock(block.conv) for block in _blocks(network)}
    return copy.deepcopy(network, memo=replacements)


class _PackedBlock(nn.Module):
    """A convolution and its ReLU as one oneDNN call, on weights that stay in oneDNN's layout.

    `Conv2d` rearranges its weights for every batch, which is costly for small batches. This uses
    the operators that `torch.compile` emits for a frozen network, but needs no C compiler.
    """

    def __init__(self, conv: nn.Conv2d):
        super().__init__()
        self.conv = conv
        self.packed: dict[torch.Size, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        conv, onednn = self.conv, torch.ops.mkldnn
        geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        # The best layout depends on the input's shape. Only the latest is kept, to bound memory.
        weight = self.packed.get(x.shape)
        if weight is None:
            weight = onednn._reorder_convolution_weight(conv.weight, *geometry, x.shape)
            self.packed = {x.shape: weight}
        return onednn._convolution_pointwise(x, weight, conv.bias, *geometry, "relu", [], "")

    def __getstate__(self) -> dict[str, Any]:
        # A tensor in oneDNN's layout cannot be pickled or copied.
        return {**self.__dict__, "packed": {}}
