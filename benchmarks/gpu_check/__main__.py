from vagen_jax.benchmarks.gpu_check.command import main

raise SystemExit(main())
