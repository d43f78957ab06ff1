"""What every vision tower offers."""

from flax import nnx
from jaxtyping import Array, Float, UInt8


class Tower(nnx.Module):
    """Its attributes whose names end in `merger` are the projector."""

    def encode(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        """The tower's output for frames of any size, grouped by image token in reading order."""
        raise NotImplementedError

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... level*width"]:
        """Each token's embedding, then anything to be added to it after the first layers."""
        raise NotImplementedError
