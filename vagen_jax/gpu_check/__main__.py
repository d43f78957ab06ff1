from vagen_jax.gpu_check.command import main

raise SystemExit(main())
