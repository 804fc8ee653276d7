"""The image side of a vision-language model, through its own processor.

An image's placeholder ids and its tensors come from the same processor, so they match whichever images a context keeps.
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
KINDS_OF_TOKEN = ("token_type_ids", "mm_token_type_ids")  # 1 at an image's placeholders
REMEMBERED = 2**29  # bytes
MARKERS = ("image", "video", "vision_start", "boi")


def load_processor(folder: Path) -> Any:
    from transformers import AutoProcessor

    try:
        return AutoProcessor.from_pretrained(folder)
    except (ImportError, ValueError) as error:  # the second, where it finds no class that it can import
        if "torchvision" not in str(error).lower() or find_spec("torchvision"):
            raise InputError(f"the processor in {folder} does not load: {' '.join(str(error).split())}") from error
        raise InputError(f"the processor in {folder} uses torchvision, and so {needs_extra('vision')}") from error


def _opened(image: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(image)))


def _without(head: Any, banned: list[int], hidden: Tensor) -> Tensor:
    logits: Tensor = type(head).forward(head, hidden)
    return logits.index_fill(-1, torch.tensor(banned, device=logits.device), -1e9)


class Vision:
    """Images are PNG files in base64."""

    def __init__(self, model: Any, processor: Any, tiles: bool | None) -> None:
        self.processor, self.placeholder = processor, model.config.image_token_id
        self.marker: str = getattr(processor, "boi_token", None) or processor.image_token  # as the template writes it
        self._ids: dict[tuple[int, int], list[int]] = {}
        self._recent: dict[str, dict[str, Tensor]] = {}
        self._axes: dict[str, int] = {}
        if tiles is not None:
            processor.image_processor.do_image_splitting = tiles
        # A sampled placeholder would have no image behind it. Sampling and scoring both go through the head.
        tokens = {getattr(model.config, f"{name}_token_id", None) for name in MARKERS}
        self.banned = [token for token in tokens if token is not None]
        head = model.get_output_embeddings()
        head.forward = partial(_without, head, self.banned)

    def __deepcopy__(self, _: Any) -> "Vision":
        return self

    def _processed(self, images: Sequence[str]) -> Any:
        pictures = [_opened(image).convert("RGB") for image in images]
        return self.processor(
            text=[self.marker * len(images)], images=[pictures], add_special_tokens=False, return_tensors="pt"
        )

    def ids(self, image: str) -> list[int]:
        """What stands for it in the text."""
        if (size := _opened(image).size) not in self._ids:
            self._ids[size] = self._processed([image])["input_ids"][0].tolist()
        return self._ids[size]

    def folded(self, context: list[int], images: Sequence[str]) -> list[int]:
        """With one marker in place of each image's ids, as vLLM takes it."""
        marker, start = self.processor.tokenizer.convert_tokens_to_ids(self.marker), 0
        for ids in map(self.ids, images):
            start = context.index(self.placeholder, start) - ids.index(self.placeholder) + 1
            context = [*context[: start - 1], marker, *context[start - 1 + len(ids) :]]
        return context

    def _tensors(self, images: Sequence[str]) -> dict[str, Tensor]:
        return {name: value for name, value in self._processed(images).items() if name not in TEXT_INPUTS}

    def _remembered(self, image: str) -> dict[str, Tensor]:
        """An update reads each image several times, and processing it can cost a small model more than reading it."""
        self._recent[image] = made = self._recent.pop(image, None) or self._tensors([image])
        while len(self._recent) * sum(value.nbytes for value in made.values()) > REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return made

    def inputs(self, ids: Tensor, images: Sequence[str]) -> dict[str, Tensor]:
        """For a batch, from all its rows' images. They go as one row, since a model fills placeholders in order."""
        each = [self._remembered(image) for image in images]
        shapes = {name: value.shape for name, value in each[0].items() if name not in KINDS_OF_TOKEN}
        if all(own[name].shape == shape for own in each for name, shape in shapes.items()):
            if not self._axes:  # along which the processor itself joins two
                pair = self._tensors([images[0]] * 2)
                self._axes = {
                    name: [a == b for a, b in zip(pair[name].shape, shapes[name], strict=True)].index(False)
                    for name in shapes
                }
            made = {name: torch.cat([own[name] for own in each], self._axes[name]) for name in shapes}
        else:  # it pads them
            made = self._tensors(images)
        kinds = {name: (ids == self.placeholder).long() for name in KINDS_OF_TOKEN if name in each[0]}
        return {name: made[name].to(ids.device) for name in shapes} | kinds


def image_inputs(model: Any, ids: Tensor, rows: Sequence[Sequence[str]]) -> dict[str, Tensor]:
    images = [image for row in rows for image in row]
    inputs: dict[str, Tensor] = model.vision.inputs(ids, images) if images else {}
    return inputs
