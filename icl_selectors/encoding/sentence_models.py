"""Loads and runs a model through sentence-transformers, which reads all that its makers declare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from icl_selectors import cache
from icl_selectors.cache.store import file_hash
from icl_selectors.core import hardware
from icl_selectors.encoding import forward
from icl_selectors.encoding.lengths import length_warnings
from icl_selectors.encoding.models import ModelSource
from icl_selectors.errors import SelectorError

CPU_BATCH, ACCELERATOR_BATCH = 32, 128
# A model's own files may set any argument of `from_pretrained`, and these could run its author's code.
_NO_FOREIGN_CODE = {"attn_implementation": None, "use_kernels": False, "weights_only": True}

Kind = Literal["SentenceTransformer", "CrossEncoder"]


@dataclass(frozen=True)
class SentenceModel:
    """Holds no weights, so it pickles, and `forward.unload` frees the model."""

    kind: Kind
    source: ModelSource
    device: torch.device
    dtype: torch.dtype
    modules: str

    @classmethod
    def of(cls, kind: Kind, source: ModelSource, device: torch.device, dtype: torch.dtype) -> "SentenceModel":
        return cls(kind, source, device, dtype, _module_files(source))

    @property
    def identity(self) -> list[object]:
        library = metadata.version("sentence-transformers")
        return [self.kind, library, self.source.revision, self.modules, self.device.type, str(self.dtype)]

    def loaded(self) -> Any:
        return _loaded(self)

    def window(self, role: str = "") -> int | None:
        """The most tokens that it reads. A table of static word vectors has no limit."""

        def look_up() -> int | None:
            tokens = getattr(self.loaded()[0], f"{role}_length", None) or self.loaded().max_seq_length
            return int(tokens) if tokens and tokens < 2**31 else None

        return cache.remember(cache.digest("window", self.identity, role), look_up)

    def length_warnings(self, texts: Sequence[str], what: str, fate: str, tokens: int) -> list[str]:
        return length_warnings(texts, what, fate, tokens, lambda: self.loaded().tokenizer, self.identity)

    def run(self, method: Callable[..., Tensor], inputs: list[Any], **arguments: object) -> Tensor:
        """One of the loaded model's methods, in smaller batches if memory runs out."""
        size = CPU_BATCH if self.device.type == "cpu" else ACCELERATOR_BATCH
        while True:
            try:
                with hardware.mixed_precision(self.device, self.dtype):
                    found = method(
                        inputs, batch_size=size, show_progress_bar=False, convert_to_tensor=True, **arguments
                    )
                return found.float().cpu()
            except torch.OutOfMemoryError:
                if not (size := size // 2):
                    raise


def is_transformer(source: ModelSource) -> bool:
    """Whether Transformers can read the model too, as it cannot a table of static word vectors."""
    first, *_ = source.declared("modules.json") or [{"type": "Transformer", "path": ""}]
    return first["type"].endswith("Transformer") and not first["path"] and bool(source.declared("config.json"))


def _module_files(source: ModelSource) -> str:
    """A folder's revision leaves out its subfolders, which hold the pooling and the dense layers."""
    folder = Path(source.name)
    modules = source.declared("modules.json") if folder.is_dir() else ()
    files = [file for module in modules if module["path"] for file in (folder / module["path"]).rglob("*")]
    return cache.digest({str(file.relative_to(folder)): file_hash(file) for file in files if file.is_file()})


@forward.kept_loaded
def _loaded(wanted: SentenceModel) -> Any:
    import sentence_transformers

    source = wanted.source
    if _module_files(source) != wanted.modules:
        raise SelectorError(f"The model in {source.name} changed after it was fitted. Put it back, or fit again.")
    if wanted.kind == "SentenceTransformer" and is_transformer(source):
        source.load()  # refuses a model that lacks weights, which the library would draw at random
    with source.loading():
        model = getattr(sentence_transformers, wanted.kind)(
            source.name,
            revision=source.revision,
            device=str(wanted.device),
            trust_remote_code=False,
            local_files_only=Path(source.name).is_dir(),
            model_kwargs={"dtype": torch.float32, **_NO_FOREIGN_CODE},
        )
    forward.freeze(model, wanted.device, wanted.dtype)
    return model
