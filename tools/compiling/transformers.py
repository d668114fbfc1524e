"""The programs that encode and fine-tune, lowered for the devices of the present mesh."""

import jax
import jax.numpy as jnp
import numpy as np

from sibe_jax.core.classifier.training import Training
from sibe_jax.core.classifier.whole_steps import WholeSteps
from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.core.encoders.attention import can_fuse
from sibe_jax.core.encoders.families import FAMILIES
from sibe_jax.core.encoders.model import Layer, build_blocks
from sibe_jax.core.encoders.packing import even_shape, pack_share, slots_of
from sibe_jax.core.encoders.pooling import Pooling
from sibe_jax.core.encoders.stacks import Stacking
from sibe_jax.core.encoders.tokens import Tokens
from sibe_jax.core.encoders.whole import encode_batch
from sibe_jax.parallel.mesh import mesh
from sibe_jax.settings import Config
from tools.compiling.work import Work, blank

_NARROW = jnp.dtype("bfloat16")
# Three epochs of 3,200 texts.
_STEPS = 600


def _tokens(count: int, length: int) -> Tokens:
    ids, texts = np.zeros(count * length, np.int32), np.arange(count)
    return Tokens(ids, ids, texts * length, np.full(count, length), 0, texts)


def _attention_flop(a: Architecture, count: int, length: int) -> int:
    """Of the forward kernel, which the program's text doesn't show."""
    return 4 * a.depth * a.query_width * count * length**2


def encode(a: Architecture) -> Work:
    """64 texts of 512 tokens for each device."""
    stacking, fused, tokens = Stacking.of(a), can_fuse(a, _NARROW), _tokens(64 * mesh().size, 512)

    def loaded(blocks: list) -> list:
        narrow = [
            jax.tree.map(lambda x: x.astype(_NARROW) if x.ndim == 2 else x, block)
            if isinstance(block, Layer)
            else block
            for block in blocks
        ]
        return stacking.stacked(narrow, jnp.stack)

    blocks, shape = jax.eval_shape(loaded, build_blocks(a, 0, _NARROW)), even_shape(tokens.lengths, fused)
    share = pack_share(tokens, [], shape, slots_of(shape), fused)[0]
    batch = blank(jax.tree.map(lambda x: np.concatenate([x] * mesh().size), share), "batches")
    lowered = encode_batch.lower(blank(blocks, "replicated"), batch, stacking, Pooling(), False)
    return Work(lowered, _attention_flop(a, 64, 512))


def finetune(a: Architecture, config: Config) -> Work:
    """16 texts of 128 tokens for each device, from a training set that uses the whole vocabulary."""
    texts, blocks = np.arange(16 * mesh().size), build_blocks(a, 2, _NARROW)
    given = _tokens(len(texts), 128), texts % 2, config.classifier, config.devices, config.seed
    training = Training(blocks, FAMILIES["roberta"], *given)
    frozen = training.model_layout.blank()[:-1] if config.classifier.lora_rank else []
    lowered = WholeSteps(training, frozen).lowered(training.plan([texts])[0], _STEPS)
    # The backward kernels take seven products for the forward one's two.
    return Work(lowered, _attention_flop(a, 16, 128) * 9 // 2)
