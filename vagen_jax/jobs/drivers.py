"""Which driver plays a config's episodes."""

from vagen_jax.config.schema import Config
from vagen_jax.jobs.device_job import DeviceJob
from vagen_jax.jobs.host_job import HostJob
from vagen_jax.jobs.job import Job
from vagen_jax.models.spec import ModelSpec
from vagen_jax.progress import say
from vagen_jax.rollout.token_template import MergedSlots


def prepare_job(config: Config, model: ModelSpec | None = None) -> Job:
    """`model` is that of an existing run. The caller closes the job."""
    if not config.needs_host_driver:
        try:
            return DeviceJob.prepare(config, model)
        except MergedSlots as error:
            say(f"note: the host driver plays, since {error}")
    return HostJob.prepare(config, model)
