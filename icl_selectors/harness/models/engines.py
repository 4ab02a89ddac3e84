"""Back ends that run the model in processes of their own, and keep the GPU until those end."""

import traceback

from icl_selectors.core import hardware
from icl_selectors.errors import SelectorError

ENGINES = ("vllm", "sglang", "trtllm")


def is_engine(model: object) -> bool:
    """`model` is a back end's name, or a loaded model."""
    return (model if isinstance(model, str) else type(model).__name__).lower().startswith(ENGINES)


def prepare_start() -> None:
    """Before selecting for an engine. It is forked if selecting left CUDA alone, and spawned if not."""
    hardware.keep_cuda_forkable()
    for frame, _ in traceback.walk_stack(None):
        # A spawned process imports the main script under this name.
        if frame.f_globals.get("__name__") == "__mp_main__" and frame.f_code.co_name == "<module>":
            raise SelectorError(
                f'Put the work of {frame.f_code.co_filename} under `if __name__ == "__main__":`. Once a selector has '
                "used the GPU, the engine starts in a new process, which runs the script again. The shots are cached."
            )
