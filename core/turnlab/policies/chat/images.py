"""Turns images into a vision-language model's placeholder tokens and input tensors.

Both come from the model's processor, so they match whichever images a context keeps.
"""

import base64
import io
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from turnlab.errors import InputError, needs_extra

TEXT_INPUTS = ("input_ids", "attention_mask")
TOKEN_TYPE_INPUTS = ("token_type_ids", "mm_token_type_ids")  # these are 1 at an image's placeholder tokens
CACHE_BYTES = 2**29
UNSAMPLED_TOKENS = ("image", "video", "vision_start", "boi")  # a model's config has NAME_token_id for these


def load_processor(folder: Path) -> Any:
    from transformers import AutoProcessor

    try:
        return AutoProcessor.from_pretrained(folder)
    except (ImportError, ValueError) as error:  # a ValueError, where no processor class can be imported
        if "torchvision" not in str(error).lower() or find_spec("torchvision"):
            raise InputError(f"the processor in {folder} does not load: {' '.join(str(error).split())}") from error
        raise InputError(f"the processor in {folder} uses torchvision, and so {needs_extra('vision')}") from error


def _opened(image: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(image)))


def _head_with_banned_tokens(head: Any, banned: list[int], hidden: Tensor) -> Tensor:
    logits: Tensor = type(head).forward(head, hidden)
    return logits.index_fill(-1, torch.tensor(banned, device=logits.device), -1e9)


class Vision:
    """The image processing of one model. Images are PNG files in base64."""

    def __init__(self, model: Any, processor: Any, tiles: bool | None) -> None:
        self.processor, self.placeholder = processor, model.config.image_token_id
        self.marker: str = getattr(processor, "boi_token", None) or processor.image_token  # as the template writes it
        self._ids: dict[tuple[int, int], list[int]] = {}
        self._recent: dict[str, dict[str, Tensor]] = {}
        self._axes: dict[str, int] = {}
        if tiles is not None:
            processor.image_processor.do_image_splitting = tiles
        # A sampled placeholder would have no image behind it. Sampling and scoring both go through the head.
        tokens = {getattr(model.config, f"{name}_token_id", None) for name in UNSAMPLED_TOKENS}
        self.banned = [token for token in tokens if token is not None]
        head = model.get_output_embeddings()
        head.forward = partial(_head_with_banned_tokens, head, self.banned)

    def __deepcopy__(self, _: Any) -> "Vision":
        return self

    def _processed(self, images: Sequence[str]) -> Any:
        pictures = [_opened(image).convert("RGB") for image in images]
        return self.processor(
            text=[self.marker * len(images)], images=[pictures], add_special_tokens=False, return_tensors="pt"
        )

    def ids(self, image: str) -> list[int]:
        """Return the token ids that stand for an image in a context."""
        if (size := _opened(image).size) not in self._ids:
            self._ids[size] = self._processed([image])["input_ids"][0].tolist()
        return self._ids[size]

    def folded(self, context: list[int], images: Sequence[str]) -> list[int]:
        """Return a context with one marker in place of each image's ids, as vLLM takes it."""
        marker, start = self.processor.tokenizer.convert_tokens_to_ids(self.marker), 0
        for ids in map(self.ids, images):
            start = context.index(self.placeholder, start) - ids.index(self.placeholder) + 1
            context = [*context[: start - 1], marker, *context[start - 1 + len(ids) :]]
        return context

    def _tensors(self, images: Sequence[str]) -> dict[str, Tensor]:
        return {name: value for name, value in self._processed(images).items() if name not in TEXT_INPUTS}

    def _cached_tensors(self, image: str) -> dict[str, Tensor]:
        """Return one image's tensors. They are cached, since an update reads each image several times."""
        self._recent[image] = made = self._recent.pop(image, None) or self._tensors([image])
        while len(self._recent) * sum(value.nbytes for value in made.values()) > CACHE_BYTES:
            del self._recent[next(iter(self._recent))]
        return made

    def inputs(self, ids: Tensor, images: Sequence[str]) -> dict[str, Tensor]:
        """Return the model's image inputs for a batch, in one row, since the model fills placeholders in order."""
        singles = [self._cached_tensors(image) for image in images]
        shapes = {name: value.shape for name, value in singles[0].items() if name not in TOKEN_TYPE_INPUTS}
        if all(tensors[name].shape == shape for tensors in singles for name, shape in shapes.items()):
            if not self._axes:  # find the axis along which the processor itself joins two images
                pair = self._tensors([images[0]] * 2)
                self._axes = {
                    name: [a == b for a, b in zip(pair[name].shape, shapes[name], strict=True)].index(False)
                    for name in shapes
                }
            made = {name: torch.cat([tensors[name] for tensors in singles], self._axes[name]) for name in shapes}
        else:  # the processor pads images of different shapes
            made = self._tensors(images)
        kinds = {name: (ids == self.placeholder).long() for name in TOKEN_TYPE_INPUTS if name in singles[0]}
        return {name: made[name].to(ids.device) for name in shapes} | kinds


def image_inputs(model: Any, ids: Tensor, rows: Sequence[Sequence[str]]) -> dict[str, Tensor]:
    images = [image for row in rows for image in row]
    inputs: dict[str, Tensor] = model.vision.inputs(ids, images) if images else {}
    return inputs
