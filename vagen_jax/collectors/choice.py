"""Which driver plays a config's episodes."""

from vagen_jax.collectors.collector import Job
from vagen_jax.collectors.device import DeviceJob
from vagen_jax.collectors.host import HostJob
from vagen_jax.config.schema import Config
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.text.token_template import MergedSlots
from vagen_jax.runtime.progress import say


def prepare_job(config: Config, model: ModelSpec | None = None) -> Job:
    """`model` is that of an existing run. The caller closes the job."""
    if not config.needs_host_driver:
        try:
            return DeviceJob.prepare(config, model)
        except MergedSlots as error:
            say(f"note: the host driver plays, since {error}")
    return HostJob.prepare(config, model)
